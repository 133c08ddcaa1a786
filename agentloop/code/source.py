"""Reads a script before it runs, for the slips that models make and Python lets pass."""

import ast
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

from agentloop.code.prelude import REPLACED, TESTED, TRACK

_FENCED = re.compile(r"(\s*)(`{3,})[^\n`]*(\n.*?)\2\s*", re.DOTALL)
_F_STRING = re.compile(r"""\bf(["'])(?:(?!\1)[^{\n]|\{[^{}\n]*+\})++\1""")


def unfenced(code: str) -> str:
    """The script without a Markdown fence around it. Its lines keep their numbers."""
    fenced = _FENCED.fullmatch(code)
    return fenced[1] + fenced[3] if fenced else code


def _guarded(code: str) -> str:
    """The script with a check around each value whose truth it tests, as a call's is always true.

    What the script awaits elsewhere is left alone, as in `if task: await task`.
    """
    nodes, lines = _nodes(code), code.encode(errors="replace").splitlines(keepends=True)
    awaited = {ast.dump(each) for each in _inside(nodes, ast.Await)}
    in_strings = _inside(nodes, ast.JoinedStr)  # whose columns Python 3.11 can get wrong
    edits = []
    for tested in (each for node in nodes for each in _values_tested(node)):
        is_plain = isinstance(tested, ast.Compare | ast.UnaryOp | ast.BinOp | ast.Await)
        if not (is_plain or tested in in_strings or ast.dump(tested) in awaited):
            edits.append((tested.lineno, tested.col_offset, f"({TESTED}(("))
            end = tested.end_lineno or 0, tested.end_col_offset or 0
            edits.append((*end, f"),{tested.lineno:+}))"))
    for number, column, text in sorted(edits, reverse=True):
        lines[number - 1] = lines[number - 1][:column] + text.encode() + lines[number - 1][column:]
    return b"".join(lines).decode()


def unguarded(traceback: str) -> str:
    """A traceback without those checks, or the carets that they have moved."""
    traceback = re.sub(rf"({TESTED}\(.*\n) *[~^]+\n", r"\1", traceback)
    return re.sub(rf"\({TESTED}\(\(|\),\+\d+\)\)", "", traceback)


def instrumented(code: str) -> tuple[str, list[int]]:
    """The script with its tasks and async functions tracked, and the lines that this has added."""
    code = _guarded(code)
    nodes, lines = _nodes(code), code.encode(errors="replace").splitlines(keepends=True)
    uses = [(node, name) for node, name in _from_asyncio(nodes).items() if name in REPLACED]
    for node, name in sorted(uses, key=lambda use: -use[0].col_offset):
        if node.lineno == node.end_lineno:
            line = lines[node.lineno - 1]
            before, after = line[: node.col_offset], line[node.end_col_offset :]
            lines[node.lineno - 1] = before + f"asyncio_{name}".encode() + after
    functions = {node for node in nodes if isinstance(node, ast.AsyncFunctionDef)}
    functions -= _async_methods(nodes)  # Monty cannot decorate them
    starts = sorted((node.lineno, node.col_offset) for node in functions)
    for number, column in starts:
        line = lines[number - 1]
        lines[number - 1] = line[:column] + f"@{TRACK}\n".encode() + line
    added = [number + earlier for earlier, (number, _) in enumerate(starts)]
    return b"".join(lines).decode(), added


def forgotten_await(code: str, functions: Collection[str]) -> int | None:
    """The first line that uses a call or a task without awaiting it.

    `if is_allowed():` would always be true, and a dropped write could fail unseen.
    """
    nodes = _nodes(code)
    bound = Counter(filter(None, map(_name_bound, nodes)))
    own = {node.name for node in nodes if isinstance(node, ast.AsyncFunctionDef)}
    awaitable = {*functions, *own} - bound.keys()
    methods = {node.name for node in _async_methods(nodes)}
    methods -= {*bound, *dir(dict), *dir(list), *dir(set), *dir(str)}
    from_asyncio = _from_asyncio(nodes)

    def is_call(node: ast.AST) -> bool:
        match node:
            case ast.Call(function) if function in from_asyncio:
                return from_asyncio[function] in ("gather", "sleep", "create_task", "wait")
            case ast.Call(ast.Name(name)):
                return name in awaitable
            case ast.Call(ast.Attribute(attr=name)):
                return name in methods
        return False

    # How often each name is given a call, and a list of calls.
    holding, listing = Counter[str](), Counter[str]()
    awaited = {each.id for each in _inside(nodes, ast.Await) if isinstance(each, ast.Name)}
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value):
                holding[name] += is_call(value)
                listing[name] += any(map(is_call, _items(value)))
    lines = []
    for node in nodes:
        match node:
            case ast.For(ast.Name(name), ast.Name(over)) | ast.comprehension(
                ast.Name(name), ast.Name(over)
            ):
                holding[name] += 0 < listing[over] == bound[over]
            case ast.Call(ast.Name("all" | "any"), [ast.Name(over)]) if (
                0 < listing[over] == bound[over] and over not in awaited
            ):
                lines.append(node.lineno)
            case ast.Call(ast.Name("filter"), [ast.Name(name), _]) if name in awaitable:
                lines.append(node.lineno)
    calls = {name for name, count in holding.items() if count == bound[name]} - awaited
    lines += [
        used.lineno
        for node in nodes
        for used in _values_used(node)
        if is_call(used) or (isinstance(used, ast.Name) and used.id in calls)
    ]
    return min(lines, default=None)


def _nodes(code: str) -> list[ast.AST]:
    """Every node of the script, or none if it does not parse: the sandbox reports on syntax."""
    code = re.sub(r"\\.", _blanked, code)  # bad escapes would warn
    # Python 3.11 refuses f"{order["id"]}", which the sandbox runs.
    for text in (code, _F_STRING.sub(_blanked, code)):
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            return list(ast.walk(ast.parse(text)))
    return []


def _inside(nodes: list[ast.AST], kind: type[ast.AST]) -> set[ast.AST]:
    return {each for node in nodes if isinstance(node, kind) for each in ast.walk(node)}


def _blanked(found: re.Match[str]) -> str:
    return "_" * len(found[0].encode(errors="replace"))  # a node's columns count bytes


def _from_asyncio(nodes: list[ast.AST]) -> dict[ast.expr, str]:
    """The expressions that name something in asyncio, however it was imported, to that name."""
    modules, members, found = {"asyncio"}, dict[str, str](), dict[ast.expr, str]()
    for node in nodes:
        match node:
            case ast.alias("asyncio", str(alias)):
                modules.add(alias)
            case ast.ImportFrom("asyncio", names):
                members |= {each.asname or each.name: each.name for each in names}
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name(module), name) if module in modules:
                found[node] = name
            case ast.Name(name, ast.Load()) if name in members:
                found[node] = members[name]
    return found


def _async_methods(nodes: list[ast.AST]) -> set[ast.AsyncFunctionDef]:
    members = (each for node in nodes if isinstance(node, ast.ClassDef) for each in node.body)
    return {each for each in members if isinstance(each, ast.AsyncFunctionDef)}


def _items(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.List(many) | ast.Tuple(many):
            return many
        case ast.ListComp(one) | ast.GeneratorExp(one):
            return [one]
    return []


def _name_bound(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
            return name
        case ast.alias():
            return node.asname or node.name
    return None


def _values_tested(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.If(one) | ast.While(one) | ast.IfExp(one) | ast.Assert(one):
            return [one]
        case ast.UnaryOp(ast.Not(), one):
            return [one]
        case ast.BoolOp(values=[*many, _]) | ast.comprehension(ifs=many):
            return many
    return []


def _values_used(node: ast.AST) -> list[ast.expr]:
    """What a node tests, shows or drops. None of these raises on a call that was not awaited."""
    match node:
        case ast.Expr(one) | ast.FormattedValue(one) | ast.UnaryOp(operand=one):
            return [one]
        case ast.BoolOp(values=many) | ast.Call(ast.Name("print" | "bool"), many):
            return many
        case ast.Call(ast.Name("all" | "any"), [one]):
            return _items(one)
        case ast.Compare():
            return [node.left, *node.comparators]
    return _values_tested(node)
