"""The names that `agentloop` exports. Type checkers read this file, and so does __init__.py."""

# ruff: noqa: I001

from .agent import Agent as Agent
from .data.keys import file_key as file_key
from .data.errors import (
    AgentError as AgentError,
    AuthError as AuthError,
    BudgetError as BudgetError,
    ConfigError as ConfigError,
    ContextOverflowError as ContextOverflowError,
    FormatError as FormatError,
    MaxStepsError as MaxStepsError,
    ModelError as ModelError,
    NoRunError as NoRunError,
    NoSessionError as NoSessionError,
    OutputError as OutputError,
    PauseError as PauseError,
    QuotaError as QuotaError,
    RateLimitError as RateLimitError,
    RefusalError as RefusalError,
    ReplyError as ReplyError,
    RequestError as RequestError,
    RunCancelledError as RunCancelledError,
    SessionBusyError as SessionBusyError,
    StoreError as StoreError,
    StuckError as StuckError,
    ToolError as ToolError,
    TruncatedError as TruncatedError,
    UnavailableError as UnavailableError,
)
from .data.formats import (
    messages_from_json as messages_from_json,
    messages_to_json as messages_to_json,
)
from .data.messages import (
    AssistantMessage as AssistantMessage,
    Citation as Citation,
    Media as Media,
    Message as Message,
    Text as Text,
    ToolCall as ToolCall,
    ToolResult as ToolResult,
    UserMessage as UserMessage,
)
from .data.usage import Budget as Budget, Usage as Usage
from .models.protocol import Model as Model, Request as Request, Settings as Settings
from .runtime.decisions import Answer as Answer, Approve as Approve
from .runtime.handoff import handoff as handoff
from .runtime.sessions import Session as Session
from .runtime.result import PendingCall as PendingCall, Result as Result
from .runtime.stream import Stream as Stream
from .runtime.toolbox import Toolbox as Toolbox
from .stores import (
    MemoryStore as MemoryStore,
    PostgresStore as PostgresStore,
    SqliteStore as SqliteStore,
    Store as Store,
)
from .tools.context import Context as Context
from .tools.definition import Tool as Tool, Toolset as Toolset, tool as tool
from .tools.locks import Pool as Pool
from .tools.middleware import (
    Middleware as Middleware,
    model_middleware as model_middleware,
    tool_middleware as tool_middleware,
)
