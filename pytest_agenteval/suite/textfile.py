"""Reads a user's file as text."""

from pathlib import Path

from pytest_agenteval.records import limits
from pytest_agenteval.records.source import Place
from pytest_agenteval.suite.problems import SuiteError


def read_text(path: Path, encoding: str = "utf-8", fix: str = "Save it as UTF-8.") -> str:
    try:
        if path.stat().st_size > limits.FILE_BYTES:
            limit = limits.FILE_BYTES // limits.MEGABYTE
            raise SuiteError.at(Place(path, 1), f"the file is larger than {limit} MB, the limit. Split it.")
        text = path.read_bytes().decode(encoding)
    except OSError as error:
        raise SuiteError.at(Place(path, 1), f"cannot read the file: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SuiteError.at(Place(path, line), f"the file is not {encoding.upper()} text. {fix}") from None
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise SuiteError.at(Place(path, line), f"the file holds NUL bytes, so it is not {encoding.upper()} text. {fix}")
    return text.removeprefix("\ufeff")
