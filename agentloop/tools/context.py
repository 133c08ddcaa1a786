"""What tools, middleware and instructions are told about the run they are in."""

from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

Deps = TypeVar("Deps", default=Any, covariant=True)


@dataclass(frozen=True, slots=True)
class Context(Generic[Deps]):
    """Given to any tool parameter annotated with it. The model never sees that parameter."""

    deps: Deps
    """Whatever was passed to `run(deps=...)`."""
    session: str | None = None
    call_id: str = ""
    idempotency_key: str = ""
    """Unique to this call, and the same across its retries and resumes."""
    _branch: Any = field(default=None, repr=False)
