"""The names that `agentloop` exports."""

from agentloop.agent import Agent
from agentloop.core.keys import file_key
from agentloop.data.errors import (
    AgentError,
    AuthError,
    BudgetError,
    ConfigError,
    ContextOverflowError,
    FormatError,
    MaxStepsError,
    ModelError,
    NoSessionError,
    OutputError,
    PauseError,
    QuotaError,
    RateLimitError,
    RefusalError,
    ReplyError,
    RequestError,
    SessionBusyError,
    StoreError,
    ToolError,
    TruncatedError,
    UnavailableError,
)
from agentloop.data.formats import messages_from_json, messages_to_json
from agentloop.data.messages import (
    AssistantMessage,
    Citation,
    Media,
    Message,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from agentloop.data.usage import Budget, Usage
from agentloop.models.protocol import Model, Request, Settings
from agentloop.runtime.result import PendingCall, Result
from agentloop.runtime.stream import Stream
from agentloop.runtime.toolbox import Toolbox
from agentloop.stores import MemoryStore, SqliteStore, Store
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool, Toolset, tool
from agentloop.tools.locks import Pool
from agentloop.tools.middleware import Middleware, model_middleware, tool_middleware

__all__ = [
    "Agent",
    "AgentError",
    "AssistantMessage",
    "AuthError",
    "Budget",
    "BudgetError",
    "Citation",
    "ConfigError",
    "Context",
    "ContextOverflowError",
    "FormatError",
    "MaxStepsError",
    "Media",
    "MemoryStore",
    "Message",
    "Middleware",
    "Model",
    "ModelError",
    "NoSessionError",
    "OutputError",
    "PauseError",
    "PendingCall",
    "Pool",
    "QuotaError",
    "RateLimitError",
    "RefusalError",
    "ReplyError",
    "Request",
    "RequestError",
    "Result",
    "SessionBusyError",
    "Settings",
    "SqliteStore",
    "Store",
    "StoreError",
    "Stream",
    "Text",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "Toolbox",
    "Toolset",
    "TruncatedError",
    "UnavailableError",
    "Usage",
    "UserMessage",
    "file_key",
    "messages_from_json",
    "messages_to_json",
    "model_middleware",
    "tool",
    "tool_middleware",
]
