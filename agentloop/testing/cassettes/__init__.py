"""Records what models answer, and replays it in tests.

vcrpy keeps the recordings and hands each out once. Its HTTP patches are not used: they would
catch a tool's own requests, hold a stream back until its end, and lose one that is cut.
"""

import contextvars
import functools
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from agentloop.data.errors import ConfigError, require
from agentloop.data.messages import AssistantMessage
from agentloop.models.fallback import Fallback
from agentloop.models.protocol import Emit, Request
from agentloop.testing.differences import Mask, Masks, MismatchError

if TYPE_CHECKING:
    from agentloop.adapters.adapter import Adapter


class Deck(Protocol):
    """Stands between an adapter and its provider."""

    def recall(self, adapter: "Adapter") -> "Adapter":
        """The adapter to ask for its window and prices, which may depend on its address."""

    def connect(self, adapter: "Adapter", request: Request) -> AbstractContextManager["Adapter"]:
        """A copy of the adapter for one request, with another transport."""


@dataclass(eq=False)
class Ejected:
    """What work outside its cassette gets, in place of a live model."""

    why: str = "after its cassette had ended. Finish that work inside it."

    def recall(self, adapter: "Adapter") -> "Adapter":
        return adapter

    def connect(self, adapter: "Adapter", request: Request) -> AbstractContextManager["Adapter"]:
        raise MismatchError(f"{adapter.name} was asked {self.why}")


_open: list[Deck] = []
_current: contextvars.ContextVar[Deck | None] = contextvars.ContextVar("cassette", default=None)


@contextmanager
def cassette(
    path: str | os.PathLike[str], record: bool = False, *, masks: Masks = (), origin: str = ""
) -> Iterator[None]:
    """Answer every model request in the block from a file. Tools run for real.

    A request that is not in the file raises `MismatchError`, and so does leaving the block with
    a recording unused. No key, address or network is needed.

    Args:
        path: The YAML file.
        record: Ask the real models, and replace the file if the block ends without an error.
        masks: Regular expressions for text that changes from run to run, such as dates.
        origin: What is being recorded, for the file to state. Left out, the servers' domains.
    """
    if isinstance(record, str):  # even "none" and "0" are true
        raise ConfigError(f"record must be True or False, not {record!r}.")
    require("vcr", "vcrpy")
    from agentloop.testing.cassettes.player import Player
    from agentloop.testing.cassettes.recorder import Recorder

    file, mask = Path(path).expanduser().absolute(), Mask(masks)
    if record:
        recorder = Recorder(file, mask, origin)
        with inserted(recorder):
            yield
        recorder.save()
    else:
        player = Player(file, mask)
        with player.checked(), inserted(player):
            yield


@contextmanager
def inserted(deck: Deck) -> Iterator[None]:
    """Send the block's model requests through a deck."""
    _intercept()
    outer = _current.get()
    _current.set(deck)
    _open.append(deck)
    try:
        yield
    finally:
        _open.remove(deck)
        # Not reset(): a fixture may end in another context, and after the deck around it.
        _current.set(outer if outer in _open else None)


def _deck() -> Deck | None:
    """This context's deck. A plain thread inherits no context, so it gets the latest."""
    own, decks = _current.get(), list(_open)
    if own in decks:
        return own
    return decks[-1] if decks else own and Ejected()


@functools.cache
def _intercept() -> None:
    from agentloop.adapters.adapter import Adapter

    respond, fall_back = Adapter.respond, Fallback.respond

    @functools.wraps(respond)
    async def through_deck(adapter: Adapter, request: Request, emit: Emit) -> AssistantMessage:
        # A run that began under a cassette never goes live, even in a thread that outlives it.
        if (deck := _deck() or request.memo.get(Ejected)) is None:
            return await respond(adapter, request, emit)
        request.memo[Ejected] = Ejected()
        with deck.connect(adapter, request) as connected:
            return await respond(connected, request, emit)

    @functools.wraps(fall_back)
    async def in_order(fallback: Fallback, request: Request, emit: Emit) -> AssistantMessage:
        # Which model rests depends on the clock and on earlier tests, so here none does.
        return await fall_back(
            replace(fallback, resting={}) if _deck() else fallback, request, emit
        )

    def recalled(read: Any) -> property:
        return property(lambda own: read.fget(deck.recall(own) if (deck := _deck()) else own))

    Adapter.respond = through_deck  # type: ignore[method-assign, assignment]
    Fallback.respond = in_order  # type: ignore[method-assign, assignment]
    for name in ("window", "billing"):
        setattr(Adapter, name, recalled(getattr(Adapter, name)))
