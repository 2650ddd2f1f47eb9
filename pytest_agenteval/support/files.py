"""Writing and fingerprinting files."""

import contextlib
import hashlib
import os
import time
import uuid
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path

from pytest_agenteval.support import system

# Set to get the digests under which version 1 stored replies and trials.
line_ends_count = ContextVar("agenteval_line_ends_count", default=False)


def write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    """Readers, and a crash, see the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.writelines(chunks)
        # Windows refuses while a reader or a virus scanner has the old file open, which is seldom for long.
        for pause in (0.01, 0.05, 0.25) if system.IS_WINDOWS else ():
            with contextlib.suppress(PermissionError):
                draft.replace(path)
                return
            time.sleep(pause)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def file_digest(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def source_digest(path: Path | str) -> str:
    """A digest of a file of code or text. It ignores line ends, which depend on how the file was checked out."""
    with open(path, "rb") as file:
        if line_ends_count.get() or b"\0" in file.read(8000):
            return file_digest(path)
        file.seek(0)
        digest = hashlib.sha256()
        for line in file:
            digest.update(line.replace(b"\r\n", b"\n"))
        return digest.hexdigest()


def relative(path: Path, start: Path | None = None) -> str:
    """The path from `start`, by default the current folder, with forward slashes."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except (ValueError, FileNotFoundError):  # it is on another Windows drive, or the current folder has been deleted
        return path.as_posix()


def absolute(base: Path, path: Path | str) -> Path:
    """Join as pytest does: `..` is folded and links are not followed."""
    return Path(os.path.normpath(base / os.path.expanduser(path)))
