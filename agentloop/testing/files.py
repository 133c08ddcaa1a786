"""Writes a recording to disk."""

import contextlib
import os
import shutil
from pathlib import Path

from agentloop.data.errors import ConfigError


def replace_file(path: Path, data: bytes) -> None:
    """Replace a file, whole or not at all. It keeps its permissions, and links to it still work."""
    path = path.resolve()
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, draft)
            file.write(data)
        os.replace(draft, path)
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
