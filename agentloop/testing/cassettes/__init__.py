"""Records what models answer, and replays it in tests.

Model requests are recorded at the adapter's transport. vcrpy's HTTP patches would hold a stream
back until its end, and lose one that is cut, so they get only the tools' own requests.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from agentloop.data.errors import ConfigError, require
from agentloop.models.interception import intercepted
from agentloop.models.protocol import Request
from agentloop.testing.differences import (
    REDACTED,
    Ignore,
    Mask,
    Masks,
    MismatchError,
    ignored_fields,
)
from agentloop.testing.redaction import Redactor

if TYPE_CHECKING:
    from agentloop.adapters.quirks import Target
    from agentloop.adapters.transport import Route

_HTTP = "agentloop.testing.cassettes.http"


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
    path: str | os.PathLike[str],
    record: bool | Literal["changed"] = False,
    *,
    masks: Masks = (),
    redact: Masks = (),
    ignore: Ignore = (),
    http: bool = False,
    origin: str = "",
) -> Iterator[None]:
    """Answer every model request in the block from a file. Tools run for real.

    A request that is not in the file raises `MismatchError`, and so does leaving the block with
    a recording unused. No model's key or address is needed.

    Args:
        path: The YAML file.
        record: Ask the real models, and replace the file if the block ends without an error.
            With "changed", only the requests that the file lacks are sent to a model.
        masks: Regular expressions for text that changes from run to run, such as dates. Replies
            get today's text in place of the recorded one. A mask does not keep text private.
        redact: Regular expressions whose matches are stored nowhere.
        ignore: What may differ, of "instructions", "tools", "settings" and "model".
        http: Record and replay the tools' own HTTP requests too.
        origin: What is being recorded, for the file to state. Left out, the servers' domains.
    """
    if isinstance(record, str) and record != "changed":  # even "none" and "0" are true
        raise ConfigError(f'record must be True or False, or "changed", not {record!r}.')
    require("yaml", "vcrpy")
    from agentloop.testing.cassettes.file import check_replaceable
    from agentloop.testing.cassettes.matching import MatchRules
    from agentloop.testing.cassettes.recorder import Recorder
    from agentloop.testing.cassettes.replayer import Replayer

    file, mask, redact = Path(path).expanduser().absolute(), Mask(masks), Mask(redact).patterns
    # Placeholders are numbered as they come, so their numbers are not compared.
    compared = Mask([*mask.patterns, *([REDACTED] if redact else [])])
    rules = MatchRules(compared, Redactor(redact), ignored_fields(ignore))
    if record:
        check_replaceable(file)
        previous = Replayer(file, rules) if record == "changed" and file.exists() else None
        recorder = Recorder(file, mask, Redactor(redact), origin, previous, [] if http else None)
        with intercepted(recorder, _Refuser()), ExitStack() as stack:
            if recorder.http is not None:
                vcr = require(_HTTP, "vcrpy")
                stack.enter_context(vcr.recording(recorder.http, recorder.credentials))
            yield
        recorder.save()
    else:
        replayer = Replayer(file, rules)
        with replayer.checked(), intercepted(replayer, _Refuser()), ExitStack() as stack:
            if http or replayer.recording.http is not None:
                stack.enter_context(require(_HTTP, "vcrpy").replaying(replayer.answer_http))
            yield
