"""Images and documents between their neutral form and the forms that the wires share."""

import base64
import logging
import mimetypes
from collections.abc import Callable, Iterable
from urllib.parse import unquote_to_bytes

from agentloop.adapters.quirks import Target
from agentloop.data.attachments import PDF, is_text
from agentloop.data.errors import FormatError
from agentloop.data.messages import Content, Json, Media, Text

log = logging.getLogger("agentloop.adapters")

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_BLOCKS = {
    "openai": ("input_text", "input_image", "input_file"),
    "openai-chat": ("image_url", "file"),
    "anthropic": ("image", "document", "tool_result"),
}


def is_image(media: Media) -> bool:
    """Whether it is an image in a format that the providers read."""
    return media.media_type in _IMAGES or (media.media_type == "image/*" and not media.data)


def as_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{media.data}" if media.data else media.url or ""


def from_url(url: str, default: str, name: str | None = None, detail: str | None = None) -> Media:
    """Media from a link or a data URL. `default` is its type if the URL does not say."""
    private = {"detail": detail} if detail and detail != "auto" else None
    if not url.startswith("data:"):
        kind = default if default == "image/*" else mimetypes.guess_type(url)[0] or default
        return Media(kind, url=url, name=name, private=private)
    header, _, data = url[5:].partition(",")
    if not header.endswith(";base64"):
        data = base64.b64encode(unquote_to_bytes(data)).decode()
    kind = header.partition(";")[0].lower().replace("image/jpg", "image/jpeg")
    return Media(kind or default, data, name=name, private=private)


def from_file(source: str, name: str | None) -> Media:
    """Media from a file field of OpenAI's, which holds a URL of either kind or bare base64."""
    kind = mimetypes.guess_type(name or "")[0] or PDF
    return from_url(source, kind, name) if ":" in source[:8] else Media(kind, source, name=name)


def wire_only(block: Json, wire: str) -> Media:
    """Content that means something on one wire alone, such as the id of an uploaded file."""
    for other, kinds in _BLOCKS.items():
        if other != wire and block["type"] in kinds:
            raise FormatError(f'{block["type"]!r} is not part of the {wire} wire. Try "{other}".')
    return Media("application/octet-stream", name=block["type"], private={wire: block})


def blocks(
    parts: Iterable[Content], target: Target, text_type: str, write: Callable[[Media], Json | None]
) -> list[Json]:
    """Content as the wire's blocks. `write` gives `None` for media that the wire cannot carry."""
    written = []
    for part in parts:
        block = None
        if isinstance(part, Media):
            block = (part.private or {}).get(target.wire)
            if not block and (part.data or part.url) and not is_text(part):
                block = write(part)
        written.append(block or {"type": text_type, "text": _as_text(part, target)})
    return written


def text_or_blocks(written: list[Json]) -> str | list[Json]:
    """Plain text where the blocks hold nothing else, since every server takes that."""
    if all("text" in block for block in written):
        return "\n".join([block["text"] for block in written])
    return written


def _as_text(part: Content, target: Target) -> str:
    if isinstance(part, Text):
        return part.text
    label = f"{part.name or 'a file'} ({part.media_type})"
    if part.private and not (part.data or part.url):
        label = f"{part.name!r} content that only its own provider can read"
    elif is_text(part):
        try:
            return f"Contents of {label}:\n{base64.b64decode(part.data or '').decode('utf-8-sig')}"
        except ValueError:
            label += ", which is not UTF-8 text"
    if target.exact:
        raise FormatError(f"The {target.wire} wire cannot express {label}. Remove or convert it.")
    log.warning("%s cannot be sent %s. The model is told so.", target.model, label)
    return f"(Left out, because this model cannot be sent it: {label}. {part.url or ''})"
