"""JSON Schema checks for replies and tool arguments."""

from typing import Any

from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.text import clip

DRAFTS = {
    **{f"draft-0{n}": f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 6, 7)},
    **{date: f"https://json-schema.org/draft/{date}/schema" for date in ("2019-09", "2020-12")},
}


class Schema:
    """Formats are checked, patterns are read as the standard has them, and 19.99 is a multiple of 0.01."""

    def __init__(self, schema: Any) -> None:
        import jsonschema_rs  # most suites have no schema

        if not isinstance(schema, dict):
            raise EvalError("a JSON Schema should be a mapping, such as {type: object}")
        # People spell a draft's address in many ways, and any other dialect would have to be fetched.
        draft = [url for name, url in DRAFTS.items() if name in str(schema.get("$schema"))]
        schema = schema | {"$schema": draft[0] if draft else DRAFTS["2020-12"]}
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
