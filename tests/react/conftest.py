import pytest

from agentloop import tool

MODELS = ["openai-chat:local", "openai:gpt-6.1-terra", "anthropic:claude-sonnet-5-6"]


@pytest.fixture(params=MODELS)
def model(request):
    """A model's name on each wire."""
    return request.param


@pytest.fixture
def ran():
    """The arguments that the tools were called with."""
    return []


@pytest.fixture
def tools(ran):
    @tool(read_only=True)
    async def look(order: str) -> str:
        """Look an order up.

        Args:
            order: Its number.
        """
        ran.append(order)
        return f"{order} has shipped"

    @tool
    async def refund(order: str, cents: int = 100) -> str:
        """Refund an order."""
        ran.append((order, cents))
        return "Refunded"

    return [look, refund]
