"""Keeps a small copy of each task's images in the run store, so that a report can show them after the files change."""

import importlib.util
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_agenteval.records.results import TaskResult
from pytest_agenteval.storage.store import Store
from pytest_agenteval.support.attachments import PDF, media_type_of
from pytest_agenteval.support.files import absolute, file_digest

LONGEST_SIDE = 640
MOST_BYTES = 200_000
MOST_NEW = 500  # in one run: scaling a photograph takes some hundredths of a second


def files_of(tasks: Sequence[TaskResult]) -> Iterator[tuple[str, str]]:
    """The digest and path of each file, once. Those of failed tasks come first, in case there is no room for all."""
    with_files = (task for task in tasks if task.task.get("input", {}).get("files"))
    ranked = sorted(with_files, key=lambda task: task.passed)
    return iter({file["sha256"]: file["path"] for task in ranked for file in task.task["input"]["files"]}.items())


def keep_pictures(store: Store, run_id: str, tasks: Sequence[TaskResult], base_dir: Path) -> None:
    new = 0
    for digest, name in files_of(tasks):
        if not store.reuse_picture(digest, run_id) and (new := new + 1) <= MOST_NEW:
            path = absolute(base_dir, name)
            if path.is_file() and file_digest(path) == digest and (content := _small_copy(path.read_bytes())):
                store.save_picture(digest, run_id, content)


def _small_copy(content: bytes) -> bytes | None:
    if media_type_of(content) == PDF:
        return None
    if importlib.util.find_spec("PIL"):
        content = _scaled(content)
    return content if len(content) <= MOST_BYTES else None


def _scaled(content: bytes) -> bytes:
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(content)) as image:
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            ImageOps.exif_transpose(image).convert("RGBA").save(small := io.BytesIO(), "WEBP", quality=70)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):  # it is damaged, or absurdly large
        return b""
    return small.getvalue()
