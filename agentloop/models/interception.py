"""Says which cassette, if any, stands between the models and their providers.

The adapters ask it for their transport: see `agentloop.adapters.transport.Interceptor`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True, eq=False)
class _Block:
    interceptor: Any
    afterwards: Any


_open: list[_Block] = []
_own: ContextVar[_Block | None] = ContextVar("agentloop_interception", default=None)


@contextmanager
def intercepted(interceptor: Any, afterwards: Any) -> Iterator[None]:
    """Give the block's requests an interceptor. Work that outlives the block gets `afterwards`."""
    outer, block = _own.get(), _Block(interceptor, afterwards)
    _own.set(block)
    _open.append(block)
    try:
        yield
    finally:
        _open.remove(block)
        # Not reset(): a fixture may end in another context, and after the block around it.
        _own.set(outer if outer in _open else None)


def current(memo: dict[Any, Any] | None = None) -> Any:
    """This context's interceptor, or `None`. A plain thread has no context, so it gets the latest.

    With its `memo`, a run that was once intercepted never goes live, even in such a thread.
    """
    own, blocks = _own.get(), list(_open)
    if not blocks:
        ended = own or (memo or {}).get(_Block)
        return ended and ended.afterwards
    block = own if own and own in blocks else blocks[-1]
    if memo is not None:
        memo[_Block] = block
    return block.interceptor
