"""JSON Schema checks for replies and tool arguments."""

from typing import Any

from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.text import clip


class Schema:
    """Formats are checked, patterns are read as the standard has them, and 19.99 is a multiple of 0.01."""

    def __init__(self, schema: Any) -> None:
        import jsonschema_rs  # most suites have no schema

        if not isinstance(schema, dict):
            raise EvalError("a JSON Schema should be a mapping, such as {type: object}")
        if "json-schema.org/" not in str(schema.get("$schema")):  # another dialect would have to be fetched
            schema = {key: value for key, value in schema.items() if key != "$schema"}
        self._remote: list[str] = []
        try:
            self._validator = jsonschema_rs.validator_for(_valid(schema), validate_formats=True, retriever=self._refuse)
        except jsonschema_rs.ValidationError as error:
            if not self._remote:
                raise EvalError(f"invalid JSON Schema at {_path(error.instance_path)}: {error.message}") from None

    def violations(self, value: Any) -> list[str]:
        if self._remote:
            raise EvalError(f"the schema refers to {self._remote[0]!r}, and references are never fetched")
        errors = self._validator.iter_errors(_valid(value))
        return [f"{_path(error.instance_path)}: {clip(error.message, 300)}" for error in errors]

    def _refuse(self, url: str) -> Any:
        self._remote.append(url)
        raise LookupError(url)


def _valid(value: Any) -> Any:
    """Without lone surrogates, which JSON can hold and the validator cannot."""
    return jsondata.parse(jsondata.as_text([value]).encode("utf-8", "replace"))[0]


def _path(steps: list[str | int]) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
