"""What is inside a `Media`: its size in tokens, its text, and the id that a model fetches it by."""

import base64
import hashlib
import io
import json
import re
from functools import lru_cache
from typing import TYPE_CHECKING

from agentloop.data.messages import Media
from agentloop.data.usage import BYTES_PER_TOKEN

if TYPE_CHECKING:
    from pypdf import PdfReader

PDF = "application/pdf"
ID_PREFIX = "file_"
LABEL = re.compile(r'"(?:[^"\\\n]|\\.){0,80}" \([^"\n]{0,80}, call_id="file_[0-9a-f]{12}"\)')
"""Finds what `label` wrote."""

_TEXTS = ("text/", "application/json", "application/xml", "application/yaml")
_IMAGE_TOKENS = 1_600
_PDF_PAGE_TOKENS = 2_000  # providers read a page twice, as text and as an image
_page_counts: dict[int, int] = {}  # by the data's hash, so that no document is kept alive


def is_text(media: Media) -> bool:
    """Whether it is a text file, which is sent to a model as text."""
    return bool(media.data) and media.media_type.startswith(_TEXTS)


def is_pdf(media: Media) -> bool:
    return bool(media.data) and media.media_type == PDF


def attachment_id(media: Media) -> str:
    """An id that depends on nothing but the attachment."""
    source = media.data or media.url or repr(media.private)
    return ID_PREFIX + hashlib.sha256(source.encode(errors="replace")).hexdigest()[:12]


def label(media: Media) -> str:
    """Names an attachment for a model, with its id for `read_result`."""
    name = json.dumps((media.name or "unnamed")[:60], ensure_ascii=False)
    return f'{name} ({media.media_type[:80]}, call_id="{attachment_id(media)}")'


def media_tokens(media: Media) -> int:
    """The estimated tokens that it takes in a request."""
    size = len(media.data or "")
    if is_text(media):
        return 20 + size * 3 // 4 // BYTES_PER_TOKEN
    if pages := page_count(media):
        return pages * _PDF_PAGE_TOKENS
    # Providers scale an image down. Of any other file, only the length is known.
    return _IMAGE_TOKENS * (1 if media.media_type.startswith("image/") else 1 + size // 100_000)


def page_count(media: Media) -> int:
    """The pages of a PDF, or 0 if it is no PDF that can be opened."""
    if not is_pdf(media):
        return 0
    if (count := _page_counts.get(key := hash(media.data))) is None:
        try:
            root = _reader(media.data).root_object
            count = max(int(root["/Pages"]["/Count"]), 0)  # type: ignore[index]
        except ImportError:
            raise
        except Exception:  # a damaged file raises errors of any type
            count = 0
        if len(_page_counts) > 1000:
            _page_counts.clear()
        _page_counts[key] = count
    return count


def file_text(media: Media, enough: int | None = None) -> str:
    """The text of a text file or a PDF, or "". A PDF is slow: it may stop after `enough` of it."""
    try:
        if is_text(media):
            data = base64.b64decode(media.data or "")
            return data.decode(json.detect_encoding(data), errors="backslashreplace")  # by its BOM
        return _pdf_text(media.data, enough) if page_count(media) else ""
    except Exception as error:
        return f"[This file is damaged, and its text cannot be read: {type(error).__name__}.]"


def pdf_page(media: Media, number: int) -> Media:
    """One page of a PDF, counted from 1, as a PDF of its own."""
    from pypdf import PdfWriter

    writer, file = PdfWriter(), io.BytesIO()
    # Links would bring along the pages that they point to.
    writer.add_page(_reader(media.data).pages[number - 1], excluded_keys=["/Annots"])
    writer.write(file)
    return Media.from_bytes(file.getvalue(), PDF, f"page-{number}.pdf")


@lru_cache(maxsize=4)
def _pdf_text(data: str, enough: int | None) -> str:
    pages, size = [], 0
    for number, page in enumerate(_reader(data).pages, 1):
        pages.append(f"[Page {number}]\n{page.extract_text().strip() or '(No text.)'}")
        if enough is not None and (size := size + len(pages[-1])) > enough:
            break
    return "\n".join(pages)


def _reader(data: str | None) -> "PdfReader":
    from pypdf import PdfReader

    return PdfReader(io.BytesIO(base64.b64decode(data or "")))
