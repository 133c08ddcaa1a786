"""Records what models answer, and replays it in tests.

vcrpy keeps the recordings and hands each out once. Its HTTP patches are not used: they would
catch a tool's own requests, hold a stream back until its end, and lose one that is cut.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from agentloop.data.errors import ConfigError, require
from agentloop.models.interception import intercepted
from agentloop.models.protocol import Request
from agentloop.testing.differences import Mask, Masks, MismatchError

if TYPE_CHECKING:
    from agentloop.adapters.quirks import Target
    from agentloop.adapters.transport import Route


@dataclass(frozen=True)
class _Refuser:
    """The `Interceptor` for work outside its cassette, which must not reach a live model."""

    why: str = "after its cassette had ended. Finish that work inside it."

    def target(self, route: "Route") -> "Target":
        return route.target

    def connect(self, route: "Route", request: Request) -> AbstractContextManager["Route"]:
        raise MismatchError(f"{route.name} was asked {self.why}")


def refusing(why: str = _Refuser.why) -> AbstractContextManager[None]:
    """Refuse every model request in the block."""
    return intercepted(_Refuser(why), _Refuser())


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
        with intercepted(recorder, _Refuser()):
            yield
        recorder.save()
    else:
        player = Player(file, mask)
        with player.checked(), intercepted(player, _Refuser()):
            yield
