"""Reads a Python function's parameters, annotations and docstring, however it is wrapped."""

import ast
import contextlib
import functools
import inspect
import re
import textwrap
import typing
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Annotated, Any

import docstring_parser

from agentloop.data.errors import ConfigError
from agentloop.data.messages import Json
from agentloop.tools.context import Context, signature_of

_WRAPPING_TYPES = {"Optional", "Union", "Annotated", "ForwardRef", "None"}
_FOREIGN_CONTEXT = re.compile(
    "InjectedTool(Arg|CallId)|RunContext(Wrapper)?|Tool(Context|Runtime)|RunnableConfig|Depends"
)
_DOCSTRING_MARKUP = re.compile(
    r"(Args|Arguments|Parameters|Params|Returns?):?|-{3,}|[:@](r?type\b.*|returns?:)"
)


def layers(function: Any) -> Iterator[Any]:
    """The function, and each one under its decorators, partials and method bindings."""
    while function is not None:
        yield function
        if isinstance(function, functools.partial):
            function = function.func
        else:
            function = getattr(function, "__func__", None) or getattr(function, "__wrapped__", None)


def bound_arguments(function: Callable[..., Any]) -> Json:
    """What partials have bound, such as a user's id. It is not the model's to override."""
    bound: Json = {}
    for layer in layers(function):
        if isinstance(layer, functools.partial):
            declared = parameters_of(layer.func).values() if layer.args else ()
            names = [each.name for each in declared if each.kind < each.VAR_POSITIONAL]
            bound = dict(zip(names, layer.args, strict=False)) | layer.keywords | bound
    return bound


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters that a caller can still give."""
    inner = inspect.unwrap(function, stop=lambda f: isinstance(f, functools.partial | MethodType))
    if isinstance(inner, functools.partial):  # with a `__wrapped__`, its arguments would be missed
        inner = functools.partial(inner.func, *inner.args, **inner.keywords)
    try:
        declared = dict(signature_of(inner).parameters)
    except ValueError as error:
        raise ConfigError(f"A tool needs a signature: {error}. Wrap it in a function.") from None
    if inspect.isfunction(function):
        # A decorator that supplies an argument itself, such as a connection, takes fewer.
        own = signature_of(function, follow_wrapped=False).parameters
        if own.keys() < declared.keys() and not function.__code__.co_flags & inspect.CO_VARKEYWORDS:
            declared = {name: declared[name] for name in own}
    bound = bound_arguments(function)
    return {name: item for name, item in declared.items() if name not in bound}


def receiver_of(function: Callable[..., Any]) -> str | None:
    """`self` or `cls`, if the function is a method that is not yet bound."""
    first = next(iter(parameters_of(function).values()), None)
    if first and (first.name == "self" or (first.name, first.annotation) == ("cls", first.empty)):
        return first.name
    return None


def declared_by(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Its parameters, without the `self` or `cls` of a method that is not yet bound."""
    return list(parameters_of(function).values())[bool(receiver_of(function)) :]


def _innermost(function: Callable[..., Any]) -> Any:
    *_, inner = layers(function)
    if inspect.isroutine(inner) or inspect.isclass(inner):
        return inner
    return inspect.unwrap(type(inner).__call__)


def resolve_hint(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Resolve one annotation alone, so that the others need not be importable."""
    if parameter.annotation is parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"hint": parameter.annotation}})
    return _evaluate(function, lambda names: typing.get_type_hints(holder, {}, names, True)["hint"])


def return_hint(function: Callable[..., Any]) -> Any:
    """The type that a function says it returns, or `Any`."""
    hint = getattr(_innermost(function), "__annotations__", {}).get("return", Any)
    returned = inspect.Parameter("result", inspect.Parameter.KEYWORD_ONLY, annotation=hint)
    return resolve_hint(function, returned)


def takes_context(function: Callable[..., Any], parameter: inspect.Parameter) -> bool:
    """Whether it is a `Context`, or a bare `ctx`. The type of the `deps` is never looked up."""
    if parameter.annotation is parameter.empty:
        return str(parameter).partition("=")[0] == "ctx"  # and not `**ctx`
    if _is_context(parameter.annotation):
        return True
    for name in re.findall(r"[^\W\d][\w.]*", str(parameter.annotation)):
        if name.rpartition(".")[2] not in _WRAPPING_TYPES:
            postponed = isinstance(parameter.annotation, str) or "ForwardRef" in str(parameter)
            with contextlib.suppress(NameError, AttributeError, SyntaxError):
                return postponed and _is_context(_evaluate(function, functools.partial(eval, name)))
            break
    return False


def is_foreign_context(hint: Any) -> bool:
    """Whether a type, its metadata or a default is what another framework fills in itself."""
    kind = typing.get_origin(hint) or hint
    names = (each.__name__ for each in (kind if isinstance(kind, type) else type(kind)).__mro__)
    return any(map(_FOREIGN_CONTEXT.fullmatch, names)) or any(
        map(is_foreign_context, typing.get_args(hint))
    )


def _is_context(hint: Any) -> bool:
    hint = getattr(hint, "__value__", hint)  # a `type` statement
    origin = typing.get_origin(hint)
    if hint is Context or origin is Context:
        return True
    wraps = origin in (Annotated, typing.Union, type(int | str))
    return wraps and any(map(_is_context, typing.get_args(hint)))


def _evaluate(function: Callable[..., Any], evaluate: Callable[[Json], Any]) -> Any:
    """Call `evaluate` with the names that a type checker sees where the function is defined."""
    names = visible_names(function)
    while True:
        try:
            return evaluate(names)
        except NameError as error:
            if not error.name or error.name in names:
                raise
            names[error.name] = _late_name(function, error)


def visible_names(function: Callable[..., Any]) -> Json:
    """Its globals, the variables of the functions that it is being defined in, and its generics."""
    inner = _innermost(function)
    qualified = getattr(inner, "__qualname__", "")
    names = {item.__name__: item for item in getattr(inner, "__type_params__", ())}
    frame = inspect.currentframe() if "." in qualified else None
    while frame:
        if qualified.startswith(f"{frame.f_code.co_qualname}."):
            # A class body also holds methods, whose names, such as `list`, are not types.
            types = {k: v for k, v in frame.f_locals.items() if not _is_function(v)}
            in_function = frame.f_code.co_flags & inspect.CO_NEWLOCALS
            names = dict(frame.f_locals if in_function else types) | names
        frame = frame.f_back
    module = getattr(inspect.getmodule(inner), "__dict__", {})
    return dict(getattr(inner, "__globals__", module)) | names


def _is_function(value: Any) -> bool:
    return isinstance(value, property) or any(map(inspect.isroutine, layers(value)))


def _late_name(function: Callable[..., Any], error: NameError) -> Any:
    """A name from the method's class, or one that is imported only under `TYPE_CHECKING`."""
    name = str(error.name)
    module: Any = inspect.getmodule(_innermost(function))
    for layer in layers(function):
        if hasattr(owner := getattr(layer, "__self__", layer), name):
            return getattr(owner, name)
    with contextlib.suppress(OSError, TypeError, ImportError):
        for node in ast.walk(ast.parse(inspect.getsource(module))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                node.names = [a for a in node.names if (a.asname or a.name.split(".")[0]) == name]
                if node.names:
                    scope = {"__name__": module.__name__, "__package__": module.__package__}
                    exec(ast.unparse(node), scope)
                    return scope[name]
    raise error


def describe(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """A docstring's description of the function, and of each parameter. No prose is left out."""
    text = _docstring(function)
    doc = docstring_parser.parse(text)
    names = parameters_of(function).keys() | bound_arguments(function).keys()
    params = [param for param in doc.params if param.arg_name.lstrip("*") in names]
    notes = {param.arg_name.lstrip("*"): param.description or "" for param in params}
    returns = (doc.returns and doc.returns.description) or ""
    used = [doc.description, returns, doc.returns and doc.returns.type_name, *notes.values()]
    shown = {line.strip() for part in used if part for line in part.splitlines()} - {""}
    entry = re.compile(rf"([:@]param .*)?\**({'|'.join(notes) or '(?!)'})( ?:| : .*| \(.*\):)?")

    def is_shown(line: str) -> bool:
        ends = [line, *(line[colon.end() :] for colon in re.finditer(r":\s*", line))]
        markup = _DOCSTRING_MARKUP.fullmatch(line) or entry.fullmatch(line)
        return bool(markup) or not shown.isdisjoint(ends)

    rest = "\n".join(line for line in text.splitlines() if not is_shown(line.strip()))
    parts = (doc.description, returns and f"Returns: {returns}", textwrap.dedent(rest))
    return "\n\n".join(part.strip() for part in parts if part and part.strip()), notes


def _docstring(function: Callable[..., Any]) -> str:
    for layer in layers(function):
        if isinstance(layer, functools.partial):
            text = vars(layer).get("__doc__")
        elif inspect.isroutine(layer):
            text = inspect.getdoc(layer)
        else:  # a class, or an object that can be called
            text = (not hasattr(layer, "__name__") and layer.__call__.__doc__) or layer.__doc__
        if text and isinstance(text, str):
            return inspect.cleandoc(text)
    return ""
