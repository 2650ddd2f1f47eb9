"""JSON Schema checks for replies and tool arguments."""

from typing import Any

from pytest_agenteval.records.errors import EvalError


class Schema:
    def __init__(self, schema: Any) -> None:
        # Slow to import, and most suites have no schema.
        import jsonschema
        import referencing

        if not isinstance(schema, dict):
            raise EvalError("a JSON Schema should be a mapping, such as {type: object}")
        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        try:
            kind.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise EvalError(f"invalid JSON Schema at {error.json_path}: {error.message}") from None
        # With a registry of its own, the validator never fetches a reference.
        self._validator = kind(schema, registry=referencing.Registry())

    def violations(self, value: Any) -> list[str]:
        from referencing.exceptions import Unresolvable

        try:
            return [f"{error.json_path}: {error.message}" for error in self._validator.iter_errors(value)]
        except Unresolvable as error:
            raise EvalError(f"the schema refers to {error.ref!r}, and references are never fetched") from None
