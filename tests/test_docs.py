"""The manual's code runs, and what it points to exists."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import agentloop

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNER = """
import ast, asyncio, sys
code = compile(sys.stdin.read(), sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if (waiting := eval(code)) is not None:
    asyncio.run(waiting)
"""


def text_of(page):
    return page.read_text(encoding="utf-8")


def code_of(page):
    """A page's Python blocks as one program, with the page's own line numbers."""
    pieces = re.split(r"(?ms)(?<=^```python\n)(.*?)(?=^```)", text_of(page))
    return "".join(p if index % 2 else "\n" * p.count("\n") for index, p in enumerate(pieces))


@pytest.mark.warm
@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p).strip()], ids=lambda p: p.name)
def test_a_pages_code_runs(page, serve, monkeypatch, tmp_path):
    serve(lambda _: "OK")
    monkeypatch.setenv("AGENTLOOP_MODEL", "openai-chat:test")
    monkeypatch.setenv("PYTHONUTF8", "1")
    command = [sys.executable, "-c", RUNNER, page]
    done = subprocess.run(
        command, input=code_of(page), cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", text_of(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", text_of(target).lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = text_of(PAGES[0])
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_reference_has_every_public_name():
    reference = text_of(ROOT / "docs/api.md")
    assert [name for name in agentloop.__all__ if not re.search(rf"`@?{name}\b", reference)] == []
