"""A cassette on disk: vcrpy's YAML layout, with each request written as a step from the last."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pydantic
import yaml

from agentloop.data import errors
from agentloop.data.errors import ConfigError, FormatError, ModelError, Overflow
from agentloop.data.events import FORMAT
from agentloop.data.jsontext import loads, mend_all
from agentloop.data.messages import Json
from agentloop.models.protocol import filled
from agentloop.testing.differences import Mask, printable
from agentloop.testing.files import replace_file

DONE = "[DONE]"
RECORD = "run pytest with --record-cassettes for a marked test, or pass record=True."
_MAX_DEPTH = 210
_MAX_MESSAGES = 5_000_000
_HUGE_NUMBER = re.compile(r"[-+]?\d+:[\d:_.]{5000,}")  # base 60 takes quadratic time
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True, slots=True)
class Failure:
    """A `ModelError` that the transport raised."""

    type: str
    message: str
    status: int | None = None
    retry_after: pydantic.NonNegativeFloat | None = None
    limit: Overflow | None = None
    final: bool | None = None
    """It was not tried again, whatever its type."""


@dataclass(slots=True)
class RecordedAttempt:
    """One attempt: the events of its stream, or its whole body as one, and how it failed."""

    events: list[Any] = field(default_factory=list)
    streamed: bool = True
    error: Failure | None = None

    @property
    def was_refused(self) -> bool:
        return self.error is not None and self.error.type == "RequestError"


@dataclass(slots=True, eq=False)
class Exchange:
    """One request to a model, with all its attempts."""

    model: str
    request: Json
    provider: str
    window: int | None
    attempts: list[RecordedAttempt] = field(default_factory=list)
    cancelled: bool = False
    summary: Json = field(default_factory=dict)
    """The reply in short, for people. Replay does not read it."""
    wire: str = ""
    """The format of its events, if the model's prefix does not name it."""


@dataclass(slots=True)
class Recording:
    """All that a cassette holds."""

    exchanges: list[Exchange]
    origin: str = ""
    http: list[Json] | None = None
    """The tools' own requests, each with its response, if they were recorded."""


def write(path: Path, recording: Recording, mask: Mask) -> None:
    """Replace the file, whole or not at all. Requests that a mask makes equal stay in order."""
    exchanges = sorted(recording.exchanges, key=lambda each: _place(each, mask))
    document = {
        "version": 1,  # vcrpy's
        "metadata": {"agentloop_format": FORMAT, "origin": recording.origin},
        "interactions": list(_interactions(exchanges)),
    }
    if recording.http is not None:
        http = sorted(recording.http, key=lambda each: json.dumps(mask(each["request"])))
        document["http"] = [*map(_encoded, http)]
    text = yaml.dump(
        mend_all(document), None, _Dumper, allow_unicode=True, sort_keys=False, width=100
    )
    replace_file(path, text.encode())


def _encoded(interaction: Json) -> Json:
    """A body that is not UTF-8 is stored as base64."""
    response = interaction.get("response", {"body": ""})
    data = response["body"].encode(errors="surrogateescape")
    if data.decode(errors="replace") == response["body"]:
        return interaction
    encoded = {"body": base64.b64encode(data).decode(), "base64": True}
    return interaction | {"response": response | encoded}


def check_replaceable(path: Path) -> None:
    """Refuse to record over a cassette of vcrpy's own, such as pytest-recording keeps."""
    with suppress(OSError):
        if b"interactions:" in (data := path.read_bytes()) and b"agentloop_format" not in data:
            raise ConfigError(f"{path} is another library's cassette. Record to another path.")


def _place(exchange: Exchange, mask: Mask) -> tuple[str, int, str]:
    """Groups conversations, in an order that does not depend on which run got ahead."""
    request = mask(exchange.request)
    opening = json.dumps([request["messages"][:1], request.get("instructions")])
    return opening, len(request["messages"]), json.dumps([exchange.model, request], sort_keys=True)


def _interactions(exchanges: Sequence[Exchange]) -> Iterator[Json]:
    before: Json = {"messages": []}
    for exchange in exchanges:
        body = request = exchange.request
        known = len(before["messages"])
        if known and before == {**request, "messages": request["messages"][:known]}:
            body = {"continues": True, "messages": request["messages"][known:]}
        before = request
        yield {
            "request": {"method": "POST", "uri": exchange.model, "headers": {}, "body": body},
            "response": {
                "summary": exchange.summary,
                "provider": exchange.provider,
                **filled(
                    wire=exchange.wire, window=exchange.window, cancelled=exchange.cancelled or None
                ),
                "attempts": [_attempt(recorded) for recorded in exchange.attempts],
            },
        }


def _attempt(recorded: RecordedAttempt) -> Json:
    lines = "".join(f"{_line(event)}\n" for event in recorded.events)
    attempt: Json = {"stream" if recorded.streamed else "body": lines} if lines else {}
    if recorded.error:
        attempt["error"] = {k: v for k, v in asdict(recorded.error).items() if v is not None}
    return attempt


def _line(event: Any) -> str:
    """JSON with every invisible character escaped, so that YAML keeps it as a plain line."""
    text = json.dumps(event, ensure_ascii=False, separators=(",", ":"))
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Quotes keep the line breaks that YAML would otherwise turn into others.
        style = '"' if not text.replace("\n", "").isprintable() else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


class _Attempt(pydantic.BaseModel, extra="forbid"):
    stream: str = ""
    body: str = ""
    error: Failure | None = None


class _Response(pydantic.BaseModel):
    provider: str
    wire: str = ""
    window: pydantic.PositiveInt | None = None
    cancelled: bool = False
    attempts: list[_Attempt]


class _Body(pydantic.BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, pydantic.JsonValue]
    continues: bool = False
    messages: list[pydantic.JsonValue]


class _Request(pydantic.BaseModel):
    uri: str
    body: _Body


class _Interaction(pydantic.BaseModel):
    request: _Request
    response: _Response


class _HttpRequest(pydantic.BaseModel):
    method: str
    url: str
    body: str


class _HttpResponse(pydantic.BaseModel):
    status: int = pydantic.Field(ge=100, le=999)
    reason: str
    headers: dict[str, list[str]]
    body: str
    base64: bool = pydantic.Field(False, exclude=True)

    def model_post_init(self, context: Any) -> None:
        if self.base64:
            self.body = base64.b64decode(self.body).decode(errors="surrogateescape")


class _Http(pydantic.BaseModel):
    request: _HttpRequest
    response: _HttpResponse | None = None
    """A request that was cancelled has none."""


class _File(pydantic.BaseModel):
    metadata: dict[str, Any]
    interactions: list[_Interaction]
    http: list[_Http] | None = None


def read(path: Path) -> Recording:
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        raise ConfigError(f"There is no cassette {path}. To record it, {RECORD}") from None
    except OSError as error:
        raise ConfigError(f"The cassette {path} cannot be read: {error.strerror}.") from None
    try:
        document = _File.model_validate(_document(data, path))
        http = document.model_dump(include={"http"})["http"]
        return Recording(list(_exchanges(document)), str(document.metadata.get("origin", "")), http)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        problem = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        problem = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
    raise FormatError(
        f"The cassette {path} is damaged: {printable(problem, 300)}. To record it again, {RECORD}"
    )


def _document(data: bytes, path: Path) -> Any:
    depth = 0
    for event in yaml.parse(data, _Loader):  # which neither recurses nor expands anything
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
        if isinstance(event, yaml.AliasEvent):
            raise ValueError("it has a YAML alias, which no cassette uses")
        if isinstance(event, yaml.ScalarEvent):
            if event.tag:
                raise ValueError("it has a YAML tag, which no cassette uses")
            if not event.style and _HUGE_NUMBER.fullmatch(event.value):
                raise ValueError("it has a number too long to read")
    document = yaml.load(data, _Loader)
    metadata = document.get("metadata") if isinstance(document, dict) else None
    found = metadata.get("agentloop_format") if isinstance(metadata, dict) else None
    if found is None:
        raise FormatError(f"{path} is not a cassette of agentloop's. To record one, {RECORD}")
    if found not in (1, FORMAT):
        raise FormatError(
            f"The cassette {path} has format {printable(repr(found))}, and this agentloop "
            f"reads 1 and {FORMAT}. If a newer version wrote it, upgrade."
        )
    return document


def _exchanges(document: _File) -> Iterator[Exchange]:
    request: Json = {"messages": []}
    size = 0
    for each in document.interactions:
        body, response = each.request.body, each.response
        before = request if body.continues else {"messages": []}
        messages = before["messages"] + body.messages
        if (size := size + len(messages)) > _MAX_MESSAGES:
            raise ValueError(f"its requests hold more than {_MAX_MESSAGES:,} messages")
        request = {**before, **(body.model_extra or {}), "messages": messages}
        attempts = [_recorded_attempt(attempt) for attempt in response.attempts]
        served = response.provider, response.window
        yield Exchange(
            each.request.uri, request, *served, attempts, response.cancelled, wire=response.wire
        )


def _recorded_attempt(attempt: _Attempt) -> RecordedAttempt:
    if error := attempt.error:
        kind = getattr(errors, error.type, None)
        if not (isinstance(kind, type) and issubclass(kind, ModelError)):
            raise ValueError(f"{error.type!r} is not a kind of ModelError")
    lines = (attempt.stream or attempt.body).split("\n")
    return RecordedAttempt([loads(line) for line in lines if line.strip()], not attempt.body, error)
