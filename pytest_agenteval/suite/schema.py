"""JSON Schemas for suite and task files, made from the same classes that validate them."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from pytest_agenteval.records.task import Task
from pytest_agenteval.suite.catalog import Factory, signature_of
from pytest_agenteval.suite.settings import Settings

DIALECT = "http://json-schema.org/draft-07/schema#"  # the newest that every YAML editor knows
VARIABLE = {"type": "string", "pattern": r"\$\{|\{\{"}
FREE_KEYS: dict[str, Any] = {"patternProperties": {"^x-": {}}}


class _AsTyped(GenerateJsonSchema):
    """An editor sees `007` as a number and `${N}` as text, where we read both as the setting needs."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return {"anyOf": [super().int_schema(schema), VARIABLE]}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return {"anyOf": [super().float_schema(schema), VARIABLE]}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return {"anyOf": [super().bool_schema(schema), VARIABLE]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        is_simple = isinstance(schema.get("default"), bool | int | float | str) and schema["default"]
        return super().default_schema(schema) if is_simple else self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schemas(agents: Mapping[str, Factory], graders: Mapping[str, Factory]) -> dict[str, dict[str, Any]]:
    """The schema for suite files and the one for task files, by file name."""
    adapters: dict[Any, TypeAdapter[Any]] = {"suite": TypeAdapter(Settings), "task": TypeAdapter(Task)}
    adapters |= {factory: signature_of(factory).adapter for factory in (*agents.values(), *graders.values())}
    found, shared = TypeAdapter.json_schemas(
        [(key, "validation", adapter) for key, adapter in adapters.items()],
        ref_template="#/definitions/{model}",
        schema_generator=_AsTyped,
    )
    definitions = shared["$defs"]

    def config_of(factory: Factory) -> dict[str, Any]:
        config: dict[str, Any] = definitions.pop(found[factory, "validation"]["$ref"].rpartition("/")[2])
        if getattr(factory, "uses_judge", False):  # the suite's `judge` may give the model
            config["required"].remove("model")
        return config

    for name, types in (("AgentSpec", agents), ("GraderSpec", graders)):
        # Any other name may be a plugin's.
        definitions[name]["properties"]["type"] = {"anyOf": [{"enum": sorted(types)}, {"type": "string"}]}
        definitions[name]["allOf"] = [
            {"if": {"properties": {"type": {"const": kind}}}, "then": {"properties": {"config": config_of(factory)}}}
            for kind, factory in types.items()
        ]
    task = found["task", "validation"]
    definitions["Task"] |= FREE_KEYS
    suite = definitions.pop("Settings") | FREE_KEYS
    suite["properties"]["tasks"]["items"] = task
    tasks = {"description": "pytest-agenteval tasks.", "if": {"type": "array"}, "then": {"items": task}, "else": task}
    return {
        f"{name}.schema.json": {"$schema": DIALECT, **body, "definitions": definitions}
        for name, body in (("suite", suite), ("tasks", tasks))
    }
