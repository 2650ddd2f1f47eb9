"""Writing and fingerprinting files."""

import hashlib
import os
import uuid
from collections.abc import Iterable
from pathlib import Path


def write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    """Readers, and a crash, see the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.writelines(chunks)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def file_digest(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def relative(path: Path, start: Path | None = None) -> str:
    """The path from `start`, by default the current folder, with forward slashes."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except (ValueError, FileNotFoundError):  # it is on another Windows drive, or the current folder has been deleted
        return path.as_posix()


def absolute(base: Path, path: Path | str) -> Path:
    """Join as pytest does: `..` is folded and links are not followed."""
    return Path(os.path.normpath(base / os.path.expanduser(path)))
