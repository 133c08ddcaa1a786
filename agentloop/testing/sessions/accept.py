"""Rewrites the instructions, tools and settings that an exported session expects."""

import json
from pathlib import Path
from typing import Any

from agentloop.agent import Agent
from agentloop.data.errors import ConfigError
from agentloop.data.events import Configured, RunStarted
from agentloop.data.jsontext import dumps
from agentloop.testing.differences import Ignore, Mask, diff, is_redacted
from agentloop.testing.files import replace_file
from agentloop.testing.sessions import ReplayOptions, read_entries, replay_entries
from agentloop.tools.threads import run_blocking


def accept_setup(agent: Agent[Any], file: str, options: ReplayOptions) -> bool:
    """Whether the file changed. Any other difference raises, and leaves it as it was.

    The model is never rewritten, since the replies are still the recorded model's.
    """
    path, mask = Path(file), Mask(options.get("masks", ()))
    session, entries = run_blocking(read_entries(agent, path))
    ignore: Ignore = ["instructions", "tools", "settings", *options.get("ignore", ())]
    _, today = run_blocking(replay_entries(agent, session, entries, **options | {"ignore": ignore}))
    # Bytes, so that every other line, its ending and any byte order mark stay as they are.
    lines = (data := path.read_bytes()).splitlines(keepends=True)
    numbers = [number for number, line in enumerate(lines) if line.decode("utf-8-sig").strip()]
    setups: dict[tuple[str, ...], Any] = {}  # an entry has one only where it changes
    for position, entry in enumerate(entries):
        if not isinstance(entry, RunStarted | Configured):
            continue
        setup = entry.setup or setups.get(entry.parent)
        then, now = {"instructions": entry.instructions, "setup": setup}, today.get(id(entry))
        changes = {
            name: getattr(now, name)
            for name, value in then.items()
            if now and diff(mask(value), mask(getattr(now, name)))
        }
        if any(is_redacted(then[name]) for name in changes):
            raise ConfigError(
                f"{file} is not rewritten: its set-up was redacted, and today's would bring that "
                "text back. Use --mask for that text, or --ignore."
            )
        setups[entry.parent] = changes.get("setup", setup)
        if changes:
            line = lines[numbers[position]]
            old = line[line.index(b"{") : line.rindex(b"}") + 1]
            lines[numbers[position]] = line.replace(old, dumps(json.loads(old) | changes))
    if changed := b"".join(lines) != data:
        replace_file(path, b"".join(lines))
    return changed
