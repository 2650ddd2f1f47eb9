"""Reads a user's file as text."""

import functools
import gzip
import itertools
import zlib
from pathlib import Path

from pytest_agenteval.records import limits
from pytest_agenteval.records.source import Place
from pytest_agenteval.suite.problems import SuiteError


def read_text(path: Path, encoding: str = "utf-8", fix: str = "Save it as UTF-8.") -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            # In pieces, since one read would set aside the memory for all that it was asked for.
            pieces = iter(functools.partial(file.read, limits.MEGABYTE), b"")
            content = b"".join(itertools.islice(pieces, limits.FILE_BYTES // limits.MEGABYTE + 1))
        if len(content) > limits.FILE_BYTES:
            limit = limits.FILE_BYTES // limits.MEGABYTE
            raise SuiteError.at(Place(path, 1), f"the file is larger than {limit} MB, the limit. Split it.")
        text = content.decode(encoding)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise SuiteError.at(Place(path, 1), f"the file is not whole, valid gzip: {error}. Fetch it again.") from None
    except OSError as error:
        raise SuiteError.at(Place(path, 1), f"cannot read the file: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SuiteError.at(Place(path, line), f"the file is not {encoding.upper()} text. {fix}") from None
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise SuiteError.at(Place(path, line), f"the file holds NUL bytes, so it is not {encoding.upper()} text. {fix}")
    return text.removeprefix("\ufeff")
