"""What goes into the wheel."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        "agentloop." + ".".join(path.parent.relative_to(ROOT).parts)
        for top in ("agentloop", "adapters", "tracing")
        for path in (ROOT / top).rglob("__init__.py")
    }
    assert {name.replace("agentloop.agentloop", "agentloop") for name in found} == set(listed)
