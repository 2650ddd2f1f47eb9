"""The kinds of value that suite files hold, and the base of every section in them."""

import dataclasses
import re
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from pytest_agenteval.records.source import LinedDict, Place, typed

UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
DURATION_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(UNIT_SECONDS)})")


def seconds(value: Any) -> float:
    """Read a duration as Go writes it (`1m30s`), or a number of seconds."""
    text = str(value).strip()
    if text and not DURATION_PART.sub("", text):
        return sum(float(number) * UNIT_SECONDS[unit] for number, unit in DURATION_PART.findall(text))
    try:
        return float(text)
    except ValueError:
        raise ValueError("should be a duration such as 500ms, 90s, 1m30s or 24h") from None


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _target(value: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", value):
        raise ValueError("should name a function as module:function, such as my_agent:answer")
    return value


def _text_or_data(value: Any) -> Any:
    return str(value) if isinstance(value, str) else typed(value)


Rate = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0)]
Name = Annotated[str, Field(pattern=r"\S")]
Duration = Annotated[Amount, BeforeValidator(seconds), WithJsonSchema({"type": ["string", "number"]})]
Timeout = Annotated[Duration, Field(gt=0)]
Target = Annotated[str, AfterValidator(_target)]
Words = Annotated[list[str], BeforeValidator(listed, json_schema_input_type=list[str] | str)]
Data = Annotated[Any, AfterValidator(typed)]
# AgentEval holds the values of `params` and `metadata` as text; only what is nested in them has types.
TextOrData = Annotated[Any, AfterValidator(_text_or_data)]


class UnknownKey(NamedTuple):
    """Stands in for the value of an unknown key, so that the error can suggest a known one."""

    known: frozenset[str]


def tidy(data: Any, known: frozenset[str]) -> Any:
    """Drop keys that have no value, which mean "not set", and mark the unknown ones."""
    if not isinstance(data, dict):
        return data
    return {k: v if k in known else UnknownKey(known) for k, v in data.items() if v is not None or k not in known}


def _keys_of(section: type) -> frozenset[str]:
    # `pass` is a keyword in Python.
    return frozenset("pass" if field.name == "passed" else field.name for field in dataclasses.fields(section))


keys_of: Callable[[type], frozenset[str]] = cache(_keys_of)


class Section:
    """Base of the dataclasses that are read from a user's file."""

    __slots__ = ("place",)
    __pydantic_config__: ClassVar = ConfigDict(extra="forbid")

    place: Place

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        section = validate(tidy(data, keys_of(cls)))
        if isinstance(data, LinedDict):
            object.__setattr__(section, "place", data.place)
        return section
