from pydantic_ai import Agent

agent = Agent("openai-responses:gpt-6-luna")


@agent.tool_plain
def forecast(city: str) -> str:
    """Tell the weather in a city."""
    return f"Snow in {city}"


async def answer(prompt):
    return (await agent.run(prompt)).output
