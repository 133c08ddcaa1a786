"""A small coding agent for ./workspace, with a shell whose output streams as it comes.

AGENTLOOP_MODEL=anthropic:claude-sonnet-5-6 agentloop chat examples/coding_agent.py:agent

The shell is not sandboxed, so each command needs approval. Type while it works to steer it.
"""

import asyncio
import codecs
import contextlib
import os
import signal

from file_editor import FOLDER, create_file, edit_file, list_files, read_file

from agentloop import Agent, Context, tool

MAX_OUTPUT = 1_000_000


@tool(approval=True, repeatable=True, timeout=600)
async def shell(ctx: Context, command: str) -> str:
    """Run a shell command in the workspace, and get its output and exit code."""
    FOLDER.mkdir(exist_ok=True)
    process = await asyncio.create_subprocess_shell(
        command,
        cwd=FOLDER,
        env={name: os.environ.get(name, "") for name in ("PATH", "HOME", "LANG")},  # and no keys
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    output, decoder = "", codecs.getincrementaldecoder("utf-8")("replace")
    try:
        while chunk := await process.stdout.read(65536):
            ctx.progress(text := decoder.decode(chunk))
            if len(output := output + text) > MAX_OUTPUT:
                return f"{output}\n[Stopped: it printed too much.]"
        return f"{output}[Exit code {await process.wait()}]"
    finally:  # after a timeout or a cancel too, nothing that it started goes on
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@tool(idempotent=True, parallel_safe=True, pinned=True)
def set_plan(steps: list[str]) -> list[str]:
    """Write down what is left to do. You will still see it once the conversation has grown long."""
    return steps


agent = Agent(
    name="coder",
    instructions="You work on the code in the workspace. Read before you edit, and then test.",
    tools=[list_files, read_file, create_file, edit_file, shell, set_plan],
    max_steps=200,
    at_limit="answer",
)
