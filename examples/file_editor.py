"""Edits the text files in ./workspace, and nothing outside it.

Each tool names the file that it touches. So edits to one file run in the order that the model
wrote them, and none is lost, while edits to different files run side by side.

AGENTLOOP_MODEL=openai:gpt-6.1-terra python examples/file_editor.py "Fix the typos in notes.txt"
"""

import sys
from pathlib import Path

from agentloop import Agent, ToolError, file_key, tool

FOLDER = Path("workspace")


def inside(path: str) -> Path:
    """Where a path leads, after `..` and links. It must stay in the folder."""
    file = (FOLDER / path).resolve()
    if not file.is_relative_to(FOLDER.resolve()):
        raise ToolError(f"{path} is outside the workspace.")
    return file


def key(path: str) -> str:
    return file_key(inside(path))


@tool(read_only=True, resource_key=lambda: key("."))
def list_files() -> list[str]:
    """List the files."""
    return sorted(p.relative_to(FOLDER).as_posix() for p in FOLDER.rglob("*") if p.is_file())


@tool(read_only=True, resource_key=key)
def read_file(path: str) -> str:
    """Read a file."""
    try:
        return inside(path).read_bytes().decode()  # as bytes, so that line endings survive an edit
    except OSError as error:
        raise ToolError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not UTF-8 text.") from None


@tool(resource_key=key)
def create_file(path: str, text: str) -> str:
    """Create a new file."""
    file = inside(path)
    if file.exists():
        raise ToolError(f"{path} exists. Use edit_file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())
    return f"Created {path}."


@tool(resource_key=key)
def edit_file(path: str, old: str, new: str) -> str:
    """Replace the text old with new in a file."""
    text = read_file(path)
    if (count := text.count(old)) != 1:
        raise ToolError(f"That text occurs {count} times in {path}. Quote text that occurs once.")
    inside(path).write_bytes(text.replace(old, new).encode())
    return f"Edited {path}."


agent = Agent(
    tools=[list_files, read_file, create_file, edit_file],
    instructions="You edit files with the tools. Answer briefly.",
    name="file_editor",
)

if __name__ == "__main__":
    prompt = " ".join(sys.argv[1:]) or "Create notes.txt with a three-item shopping list."
    print(agent.run_sync(prompt).output)
