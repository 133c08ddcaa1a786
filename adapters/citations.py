"""Reads the providers' many forms of citation as one."""

from collections.abc import Iterable
from typing import Any, TypeVar

from agentloop.data.jsontext import mend_all
from agentloop.data.messages import Citation, Json

T = TypeVar("T")


def read_citations(notes: Iterable[Any], text: str) -> tuple[Citation, ...]:
    """The sources among a text's annotations or citations. A note may be a bare URL."""
    return tuple(filter(None, (_citation(mend_all(note), text) for note in notes)))


def _citation(note: Any, text: str) -> Citation | None:
    if not isinstance(note, dict):
        return Citation(url=note) if isinstance(note, str) else None
    note = _first(note, dict, "url_citation", "file_citation") or note
    start, end = _first(note, int, "start_index", "index"), _first(note, int, "end_index", "index")
    if (supported := _first(note, str, "supported_text")) and supported in text:
        start = text.index(supported)
        end = start + len(supported)
    if not end:  # OpenRouter writes zeros for a place that it does not know
        start = end = None
    found = Citation(
        url=_first(note, str, "url", "source"),
        title=_first(note, str, "title", "document_title", "filename"),
        file_id=_first(note, str, "file_id"),
        page=_first(note, int, "start_page_number"),
        quote=_first(note, str, "cited_text", "content", "snippet"),
        start=start,
        end=end,
    )
    return found if found.url or found.title or found.file_id or found.quote else None


def _first(note: Json, kind: type[T], *names: str) -> T | None:
    return next((note[name] for name in names if isinstance(note.get(name), kind)), None)
