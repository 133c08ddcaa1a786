"""An agent behind FastAPI: it streams events, takes approvals, and keeps sessions in SQLite.

    pip install fastapi uvicorn
    AGENTLOOP_MODEL=openai:gpt-6.1-terra python examples/web_service.py 8000

    curl -N localhost:8000/sessions/s1/messages --json '{"text": "Refund order A1."}'
    curl -N localhost:8000/sessions/s1/decisions --json '{"CALL_ID": true}'

A paused run holds no connection or memory, so the decision may come after a restart. This has no
login. Before you expose it, check who owns the session and who may approve.
"""

import json
import logging
import sys
from collections.abc import AsyncIterator

import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, StrictBool

from agentloop import Agent, AgentError, PauseError, SessionBusyError, Stream, tool


@tool(read_only=True)
def get_order(order_id: str) -> dict[str, object]:
    """Look an order up."""
    return {"id": order_id, "status": "lost in transit", "cents": 4900}


@tool(approval=True, resource_key=lambda order_id: f"order/{order_id}")
def refund(order_id: str, cents: int) -> str:
    """Refund an order."""
    return f"Refunded {cents} cents on {order_id}."


agent = Agent(
    tools=[get_order, refund],
    instructions="You handle refunds. Answer briefly.",
    store="sessions.db",
    name="refunds",
)
app = FastAPI()


class Said(BaseModel):
    text: str = Field(pattern=r"\S")


@app.post("/sessions/{session}/messages")
async def say(session: str, said: Said) -> StreamingResponse:
    return respond(agent.stream(said.text, session=session))


@app.post("/sessions/{session}/decisions")
async def decide(session: str, decisions: dict[str, StrictBool | str]) -> StreamingResponse:
    """For each call's id: true, false, or why not. With `{}`, the pending calls are told again."""
    return respond(agent.resume_stream(session, decisions))


def respond(stream: Stream[str]) -> StreamingResponse:
    frames = (f"data: {line}\n\n" async for line in events(stream))
    return StreamingResponse(frames, media_type="text/event-stream")


async def events(stream: Stream[str]) -> AsyncIterator[str]:
    """The run's events as JSON, then its result. A client that hangs up cancels the run."""
    try:
        async with stream:
            async for event in stream:
                yield event.to_json()
    except (PauseError, SessionBusyError) as error:
        yield json.dumps({"type": "error", "error": type(error).__name__, "message": str(error)})
    except AgentError as error:  # its message is for the operator, and may name servers and files
        logging.getLogger(__name__).exception("A run failed")
        yield json.dumps({"type": "error", "error": type(error).__name__})
    else:
        result = stream.result
        pending = [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in result.pending]
        output = None if pending else result.output
        yield json.dumps({"type": "result", "output": output, "pending": pending})


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
