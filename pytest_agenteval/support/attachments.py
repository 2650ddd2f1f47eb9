"""The images and PDFs that a task gives its agent."""

import base64
import re
from pathlib import Path
from typing import NamedTuple

from pytest_agenteval.records import limits
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.support.files import relative

PDF = "application/pdf"
# What the model APIs take. A file is known by its first bytes, since APIs refuse a PNG that is named .jpg.
SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    PDF: rb"%PDF-",
}
USUAL_NAME = re.compile(r"(?i)\.(png|jpe?g|gif|webp|pdf)\b")


class Attachment(NamedTuple):
    name: str
    media_type: str
    base64: str

    @classmethod
    def read(cls, path: Path) -> "Attachment":
        return cls(path.name, media_type(path), base64.b64encode(path.read_bytes()).decode())

    @property
    def is_pdf(self) -> bool:
        return self.media_type == PDF

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


def media_type(path: Path) -> str:
    """Raises EvalError unless it is an image or a PDF that can be sent."""
    try:
        with path.open("rb") as file:
            start, size = file.read(64), path.stat().st_size
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise EvalError(f"cannot read {relative(path)}: {reason}. Paths start from the suite file's folder") from None
    if size > limits.ATTACHMENT_BYTES:
        raise EvalError(f"{relative(path)} is larger than {limits.ATTACHMENT_BYTES // limits.MEGABYTE} MB, the limit")
    if found := media_type_of(start):
        return found
    fix = "Fetch it with `git lfs pull`" if start.startswith(b"version https://git-lfs") else "Convert it to one"
    raise EvalError(f"{relative(path)} is not a PNG, JPEG, GIF, WebP or PDF file. {fix}")


def media_type_of(content: bytes) -> str | None:
    return next((kind for kind, signature in SIGNATURES.items() if re.match(signature, content)), None)
