"""A lock that the operating system releases when its process dies, however it dies."""

import contextlib
import sqlite3
from pathlib import Path


class RunLock:
    """An open transaction on an empty database: the one file lock in the standard library that works everywhere."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._holder: sqlite3.Connection | None = None

    def acquire(self) -> bool:
        connection = sqlite3.connect(self._path, timeout=1, isolation_level=None, check_same_thread=False)
        try:
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            connection.close()
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                return False
            raise
        self._holder = connection
        return True

    def release(self) -> None:
        if self._holder:
            self._holder.close()
            self._holder = None
            with contextlib.suppress(OSError):
                self._path.unlink()

    def is_held(self) -> bool:
        if not self._path.exists():
            return False
        with contextlib.closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro", uri=True, timeout=0)) as reader:
            try:
                reader.execute("PRAGMA schema_version")
            except sqlite3.OperationalError as error:
                return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False
