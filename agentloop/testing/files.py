"""Writes a recording to disk."""

import shutil
import tempfile
from pathlib import Path

from agentloop.data.errors import ConfigError


def replace_file(path: Path, data: bytes) -> None:
    """Replace a file, whole or not at all. It keeps its permissions, and links to it still work."""
    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            (draft := Path(folder, "draft")).write_bytes(data)
            if path.is_file():
                shutil.copymode(path, draft)
            draft.replace(path)
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
