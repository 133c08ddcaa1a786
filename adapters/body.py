"""Writes a request as bytes, encoding each message once a run and each set of tools once."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import NamedTuple

from agentloop.adapters.caching import SHORTEST_BYTES, with_last_marked
from agentloop.adapters.history import FRESH_START, Names, Preparation, Prepared, is_system
from agentloop.adapters.quirks import Target
from agentloop.adapters.responses.read import TOOL_ARGUMENTS
from agentloop.adapters.wire import Options, Wire
from agentloop.data.errors import ConfigError
from agentloop.data.jsontext import dumps
from agentloop.data.messages import AssistantMessage, Json, Media, Message
from agentloop.data.usage import BYTES_PER_TOKEN
from agentloop.models.protocol import Request, ToolSpec

_MEDIA_TOKENS = 1_500
_CLASH_WITH_A_BREAKPOINT = {"prompt_cache_options", "instructions", "conversation"}


@dataclass(frozen=True, slots=True)
class Body:
    """A request that is ready to send."""

    content: bytes
    fields: Json
    """Our own fields in it, without the messages, the tools and the user's raw extras."""
    headers: dict[str, str]
    stream: bool
    names: dict[str, str]
    """Each tool's real name, by its name on the wire."""
    fingerprint: str
    tokens: int
    """An estimate, for servers that count none."""


class _ToolsKey:
    """Keys a cache by the identity of some tools, whose schemas cannot be hashed."""

    def __init__(self, specs: tuple[ToolSpec, ...]) -> None:
        self.specs = specs
        self._ids = tuple(map(id, specs))

    def __hash__(self) -> int:
        return hash(self._ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ToolsKey) and self._ids == other._ids


@lru_cache(maxsize=64)
def _encode_tools(
    tools: _ToolsKey, wire: Wire, target: Target, defined: frozenset[str]
) -> tuple[Names, bytes, bytes]:
    names = Names([spec.name for spec in tools.specs], target.quirks.tool_name_length)
    specs = [replace(spec, name=names.alias(spec.name)) for spec in tools.specs]
    specs = [spec for spec in specs if spec.name not in defined]
    digest = hashlib.sha256(dumps([(s.name, s.description, s.parameters, s.strict) for s in specs]))
    return names, dumps(wire.write.tools(specs, target))[1:-1], digest.digest()


def _defined_name(tool: Json, specs: tuple[ToolSpec, ...]) -> str:
    """The name of a raw tool. The agent's tool of that name runs it, and is not sent itself."""
    kind = tool.get("type")
    name: str = tool.get("function", tool).get("name") or "apply_patch" * (kind == "apply_patch")
    only = TOOL_ARGUMENTS.get("custom_tool_call" if kind == "custom" else f"{kind}_call")
    for spec in specs if only and "input_schema" not in tool else ():
        if spec.name == name and only not in spec.parameters.get("properties", (only,)):
            raise ConfigError(f"To run the provider's {kind} tool, define it as {name}({only}).")
    return name


class _Setup(NamedTuple):
    """All that a history's encoding depends on, other than its messages."""

    specs: tuple[ToolSpec, ...]
    target: Target
    instructions: str
    guidance: str
    raw_tools: list[Json]


class _EncodedHistory:
    """The bytes of one conversation so far, and the digest that its reasoning is bound to."""

    def __init__(self, wire: Wire, request: Request, setup: _Setup, afresh: bool) -> None:
        target = setup.target
        self._wire, self._target, self.setup = wire, target, setup
        defined = frozenset(_defined_name(tool, setup.specs) for tool in setup.raw_tools)
        encoded = _encode_tools(_ToolsKey(setup.specs), wire, target, defined)
        self.names, self.tools, tools_digest = encoded
        self.system = request.system
        if not target.quirks.any_order:
            hoisted = [m.text for m in request.messages if is_system(m)]
            self.system = "\n\n".join(text for text in (self.system, *hoisted) if text.strip())
        start = self.tools[:SHORTEST_BYTES] + dumps(self.system[:SHORTEST_BYTES])
        self.is_cacheable = len(start) >= SHORTEST_BYTES
        """The tools and the system prompt may be long enough for a provider to cache."""
        # A key parts the cache, so requests that can share an entry must get the same one.
        self.cache_key = hashlib.sha256(start[:SHORTEST_BYTES]).hexdigest()[:24]
        self._digest = hashlib.sha256(tools_digest + dumps([self.system, setup.raw_tools]))
        distrusted = len(request.messages) if afresh else 0
        self._preparation = Preparation(
            target, self.names, partial(_fingerprint, self._digest), distrusted
        )
        self._seen: list[Message] = []
        self._chunks: list[bytes] = []
        self.media_surplus = 0

    def leads_to(self, messages: list[Message]) -> bool:
        count = len(self._seen)
        return messages[:count] == self._seen and self._preparation.can_take(messages[count:])

    def extend(self, messages: list[Message]) -> tuple[list[bytes], str]:
        """Every message's bytes, and the fingerprint for a reply to them."""
        new = messages[len(self._seen) :]
        for prepared in self._preparation.prepare(new):
            self._chunks.append(chunk := self._encode(prepared))
            self._digest.update(chunk)
        self._seen = messages
        for message in new:
            for part in message.content:
                if isinstance(part, Media) and part.data and "text/" not in part.media_type:
                    self.media_surplus += max(len(part.data) - _MEDIA_TOKENS * BYTES_PER_TOKEN, 0)
        ending = [self._encode(prepared) for prepared in self._preparation.ending()]
        return self._chunks + ending, _fingerprint(self._digest, b"".join(ending))

    def container(self) -> str | None:
        """The id of Claude's sandbox, if its code is waiting or its files are still there."""
        if not (last := self._preparation.container):
            return None
        alive = last.get("expires_at", "") > datetime.now(UTC).isoformat()
        return last.get("id") if last["in_use"] or (alive and self.setup.raw_tools) else None

    def _encode(self, prepared: Prepared) -> bytes:
        return dumps(self._wire.write.messages(prepared, self._target))[1:-1]


def _fingerprint(so_far: "hashlib._Hash", more: bytes = b"") -> str:
    digest = so_far.copy()
    digest.update(more)
    return digest.hexdigest()[:24]


def write_body(wire: Wire, target: Target, request: Request, *, afresh: bool = False) -> Body:
    """Encode a request. With `afresh`, nothing private in its history is sent, now or later."""
    extra = dict(request.settings.extra.get(target.prefix, ()))
    headers = extra.pop("extra_headers", None) or {}
    raw_tools = extra.pop("tools", None) or []
    if "cache_control" in extra:  # the user's lifetimes could clash with our marks
        target = replace(target, quirks=replace(target.quirks, caching=False))
    if extra.keys() & _CLASH_WITH_A_BREAKPOINT:
        target = replace(target, quirks=replace(target.quirks, openai_cache=""))
    messages = list(request.messages)
    if messages and is_system(messages[0]) and messages[0].text == request.instructions:
        del messages[0]  # an imported history begins with the prompt that the agent now has
    specs, choice = request.tools, request.settings.tool_choice
    if not specs and not raw_tools and target.quirks.declares_used_tools:
        specs, choice = _stand_ins(messages), "none"

    key = (target.prefix, target.wire, target.model, target.endpoint)
    setup = _Setup(specs, target, request.instructions, request.guidance, raw_tools)
    history: _EncodedHistory | None = request.memo.pop(key, None)
    if afresh or not (history and history.setup == setup and history.leads_to(messages)):
        history = _EncodedHistory(wire, replace(request, messages=messages), setup, afresh)
    chunks, fingerprint = history.extend(messages)
    request.memo[key] = history

    tools = b",".join(filter(None, (history.tools, dumps(raw_tools)[1:-1])))
    options = _options(request, target, history, bool(tools), choice)
    fields = wire.write.fields(options, target)
    if options.caches_history and not target.quirks.cache_field:
        chunks[-1] = with_last_marked(chunks[-1])
    if container := history.container():
        with_skills = isinstance(extra.get("container"), dict)
        fields["container"] = {"id": container} if with_skills else container
    opening = dumps(fields.pop(wire.history_field, []))[1:-1]
    for path, value in target.refused:
        _drop(fields, path, value)
    merged = _merge(fields, extra) if extra else fields
    content = b"".join(
        (
            dumps(merged)[:-1],
            b',"tools":[%b]' % tools if tools else b"",
            b',"%b":[' % wire.history_field.encode(),
            b",".join(filter(None, (opening, *chunks))),
            b"]}",
        )
    )
    return Body(
        content,
        {name: value for name, value in fields.items() if name not in extra},
        headers,
        bool(merged.get("stream")),
        history.names.real,
        FRESH_START * afresh + fingerprint,
        max(len(content) - history.media_surplus, 0) // BYTES_PER_TOKEN,
    )


def _stand_ins(messages: Sequence[Message]) -> tuple[ToolSpec, ...]:
    replies = [message for message in messages if isinstance(message, AssistantMessage)]
    names = dict.fromkeys(call.name for reply in replies for call in reply.tool_calls)
    return tuple(ToolSpec(name, "No longer available.", {}) for name in names)


def _options(
    request: Request, target: Target, history: _EncodedHistory, has_tools: bool, choice: str | None
) -> Options:
    quirks = target.quirks
    if not (has_tools and choice):
        choice = None
    elif choice not in ("auto", "none"):
        choice = history.names.alias(choice) if quirks.forcing else "auto"
    enforced = quirks.output_schema == "always" or (
        quirks.output_schema == "without_tools" and not has_tools
    )
    schema = request.output_schema if enforced else None
    # LiteLLM places its own marks, and the Responses API has none of Claude's.
    marks = quirks.caching and target.wire in ("anthropic", "openai-chat")
    # Writing costs extra, so a lone question is not cached.
    goes_on = marks and (
        has_tools or any(isinstance(m, AssistantMessage) for m in request.messages)
    )
    # On GPT-5.6 a key is no help in routing.
    has_key = quirks.cache_key and quirks.openai_cache == "prefix" and target.wire != "litellm"
    has_breakpoint = quirks.openai_cache == "breakpoint" and history.is_cacheable
    return Options(
        request,
        history.system,
        has_tools,
        choice,
        schema,
        caching=marks and (has_tools or history.is_cacheable),
        caches_history=goes_on,
        breakpoint=has_breakpoint and bool(history.system.strip()),
        cache_key=history.cache_key if has_key else None,
    )


def _drop(fields: Json, path: str, value: bytes) -> None:
    name, _, rest = path.partition(".")
    if rest and isinstance(inner := fields.get(name), dict):
        _drop(inner, rest, value)
        if not inner:
            del fields[name]
    elif name in fields and dumps(fields[name]) == value:
        del fields[name]


def _merge(fields: Json, extra: Json) -> Json:
    """Raw extras win. `None` removes a field, and objects of the same kind are merged."""
    merged = dict(fields)
    for name, value in extra.items():
        ours = merged.pop(name, None)
        if isinstance(ours, dict) and isinstance(value, dict) and "type" not in value:
            merged[name] = _merge(ours, value)
        elif value is not None:
            merged[name] = value
    return merged
