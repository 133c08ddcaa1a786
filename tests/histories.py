"""Readings of a history that many tests share."""

import asyncio

from agentloop import AssistantMessage, ToolResult


def results(messages):
    return [message for message in messages if isinstance(message, ToolResult)]


def outcomes(messages):
    return [result.outcome for result in results(messages)]


def assert_valid(messages):
    """Every call has its own id, and one answer, in order, before anything else is said."""
    waiting, seen = [], []
    for message in messages:
        if isinstance(message, ToolResult):
            assert message.call_id == waiting.pop(0)
            continue
        assert not waiting
        if isinstance(message, AssistantMessage):
            waiting = [call.id for call in message.tool_calls]
            seen += waiting
    assert not waiting
    assert all(seen)
    assert len(seen) == len(set(seen))


def approve_all(result):
    return {call.id: True for call in result.pending}


async def until(condition):
    """Wait for something that another thread or process will bring about."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)


async def settle():
    """Let every task that can make progress do so."""
    for _ in range(50):
        await asyncio.sleep(0)
