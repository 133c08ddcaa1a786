"""An agent in a FastAPI application, for `useChat` at /chat/ai-sdk or AG-UI at /chat/ag-ui.

    pip install '.[web]' fastapi
    export TOKEN=$(openssl rand -hex 16) AGENTLOOP_MODEL=openai:gpt-6.1-terra
    CUSTOMERS="ana:$TOKEN" STAFF="cy:$(openssl rand -hex 16)" python examples/web_service.py 8000 &

    curl -N --oauth2-bearer "$TOKEN" localhost:8000/chat/ag-ui --json '{"threadId": "t1",
      "runId": "r1", "messages": [{"id": "m1", "role": "user", "content": "Refund order A1."}]}'

Customers chat, and cannot approve. Staff open a customer's thread with `?customer=ana`, and can.
"""

import os
import secrets
import sys

import uvicorn
from fastapi import FastAPI, Request

from agentloop import Agent, Context, tool, web


@tool(read_only=True)
def get_order(ctx: Context[str], order_id: str) -> dict[str, object]:
    """Look one of the customer's orders up."""
    return {"id": order_id, "customer": ctx.deps, "status": "lost in transit", "cents": 4900}


@tool(approval=True, resource_key=lambda order_id: f"order/{order_id}")
def refund(ctx: Context[str], order_id: str, cents: int) -> str:
    """Refund one of the customer's orders."""
    return f"Refunded {cents} cents on {order_id} to {ctx.deps}."


def user_in(variable: str, request: Request) -> str | None:
    """In place of your own login: the variable has NAME:TOKEN pairs, with commas between them."""
    given = request.headers.get("authorization", "").encode()
    for name, _, token in (pair.partition(":") for pair in os.getenv(variable, "").split(",")):
        if token and secrets.compare_digest(f"Bearer {token}".encode(), given):
            return name.strip()
    return None


def authenticate(request: Request) -> web.Caller | None:
    is_staff = user_in("STAFF", request) is not None
    customer = request.query_params.get("customer") if is_staff else user_in("CUSTOMERS", request)
    return web.Caller(customer, deps=customer, can_approve=is_staff) if customer else None


agent = Agent(tools=[get_order, refund], instructions="You handle refunds.", store="sessions.db")
app = FastAPI()
app.mount("/chat", web.app(agent, authenticate=authenticate))

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
