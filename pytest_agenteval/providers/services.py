"""The hosted services that we know: where their keys are kept, and what they charge."""

from functools import cache
from typing import Any, NamedTuple

from pytest_agenteval.records.usage import Usage, amount


class Service(NamedTuple):
    id: str  # as genai-prices knows it
    key_variable: str


SERVICES = {
    "api.openai.com": Service("openai", "OPENAI_API_KEY"),
    "api.anthropic.com": Service("anthropic", "ANTHROPIC_API_KEY"),
    "openai.azure.com": Service("azure", "AZURE_OPENAI_API_KEY"),
    "openrouter.ai": Service("openrouter", "OPENROUTER_API_KEY"),
    "api.deepseek.com": Service("deepseek", "DEEPSEEK_API_KEY"),
    "generativelanguage.googleapis.com": Service("google", "GEMINI_API_KEY"),
}
# Models that only their maker serves, so that any other server of one is a gateway to it.
# Open models are not here: a local deepseek-r1 does not cost what DeepSeek charges.
CLOSED_MODELS = {"anthropic": ("claude-",), "openai": (*(f"gpt-{n}" for n in range(3, 10)), "o1", "o3", "o4")}


def known_service(hostname: str) -> Service | None:
    return next((service for name, service in SERVICES.items() if f".{hostname}".endswith(f".{name}")), None)


def seller(service: Service | None, model: str) -> str | None:
    """Whose price list applies."""
    return (
        service.id
        if service
        else next((name for name, starts in CLOSED_MODELS.items() if model.startswith(starts)), None)
    )


@cache
def has_price(seller: str | None, model: str) -> bool:
    # OpenRouter puts its charge in each reply.
    return seller == "openrouter" or price(seller, model, {"input_tokens": 1, "output_tokens": 1}) is not None


def price(seller: str | None, model: str, reported: Any) -> float | None:
    """The cost of one call, from the table bundled with genai-prices."""
    usage = Usage.of_call(reported)
    if seller is None or usage.calls_without_usage:
        return None
    import genai_prices  # takes a fifth of a second

    details = reported.get("prompt_tokens_details") or reported.get("input_tokens_details")
    cache_counts = {
        "cache_read_tokens": amount(details, "cached_tokens")
        or amount(reported, "cache_read_input_tokens", "prompt_cache_hit_tokens"),
        "cache_write_tokens": amount(details, "cache_write_tokens") or amount(reported, "cache_creation_input_tokens"),
        "cache_write_1h_tokens": amount(reported.get("cache_creation"), "ephemeral_1h_input_tokens"),
    }
    counts = {name: int(count) for name, count in cache_counts.items() if count}
    try:
        tokens = genai_prices.Usage(
            input_tokens=usage.total_input_tokens, output_tokens=usage.total_output_tokens, **counts
        )
        return float(genai_prices.calc_price(tokens, model, provider_id=seller).total_price)
    except (LookupError, ValueError):
        return None
