"""Reads a script before it runs, for the slips that models make and Python lets pass."""

import ast
import re
from collections import Counter
from collections.abc import Collection

_FENCED = re.compile(r"(\s*)(`{3,})[^\n`]*(\n.*?)\2\s*", re.DOTALL)


def unfenced(code: str) -> str:
    """The script without a Markdown fence around it. Its lines keep their numbers."""
    fenced = _FENCED.fullmatch(code)
    return fenced[1] + fenced[3] if fenced else code


def forgotten_await(code: str, functions: Collection[str]) -> int | None:
    """The first line that uses a call without awaiting it.

    `if is_allowed():` would always be true, and a dropped write could fail unseen.
    """
    try:
        nodes = list(ast.walk(ast.parse(re.sub(r"\\.", "__", code))))  # bad escapes would warn
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None  # the sandbox has the last word on syntax
    bound = Counter(filter(None, map(_name_bound, nodes)))
    own = [node.name for node in nodes if isinstance(node, ast.AsyncFunctionDef)]
    awaitable = {*functions, *own} - bound.keys()

    def is_call(node: ast.AST) -> bool:
        match node:
            case ast.Call(ast.Attribute(ast.Name("asyncio"), "gather" | "sleep")):
                return True
            case ast.Call(ast.Name(name)):
                return name in awaitable
        return False

    holding: Counter[str] = Counter()
    awaited = set()
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) if is_call(value):
                holding[name] += 1
            case ast.Await():
                awaited |= {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    calls = {name for name, count in holding.items() if count == bound[name]} - awaited
    lines = [
        used.lineno
        for node in nodes
        for used in _values_used(node)
        if is_call(used) or (isinstance(used, ast.Name) and used.id in calls)
    ]
    return min(lines, default=None)


def _name_bound(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
            return name
        case ast.alias():
            return node.asname or node.name
    return None


def _values_used(node: ast.AST) -> list[ast.expr]:
    """What a node tests, shows or drops. None of these raises on a call that was not awaited."""
    match node:
        case ast.If(one) | ast.While(one) | ast.IfExp(one) | ast.Assert(one):
            return [one]
        case ast.Expr(one) | ast.FormattedValue(one) | ast.UnaryOp(operand=one):
            return [one]
        case ast.BoolOp(values=many) | ast.comprehension(ifs=many):
            return many
        case ast.Call(ast.Name("print"), many):
            return many
        case ast.Compare():
            return [node.left, *node.comparators]
    return []
