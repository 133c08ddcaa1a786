"""Checks a script for the slips that models make and Python lets pass, such as a lost `await`."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import accumulate

from agentloop.code.prelude import CHECK, REPLACED, TRACK

_FENCED = re.compile(r"(\s*)(`{3,})[^\n`]*(\n.*?)\2\s*", re.DOTALL)
_F_STRING_TEXT = re.compile(r"""(?<=\bf(["']))(?:(?!\1)[^{\n]|\{(?:[^{}\n]|\{\w+\})*+\})++(?=\1)""")
_NEVER_A_CALL = ast.Compare | ast.UnaryOp | ast.BinOp | ast.Await | ast.Constant | ast.Starred


def cleaned(code: str) -> str:
    """The script with LF line ends, and no byte order mark or Markdown fence around it."""
    code = re.sub(r"\r\n?", "\n", code.removeprefix("\ufeff"))
    fenced = _FENCED.fullmatch(code)
    return fenced[1] + fenced[3] if fenced else code  # the lines keep their numbers


def parse(code: str) -> list[ast.AST]:
    """Every node of the script, or `SyntaxError`: what cannot be checked must not run."""
    code = re.sub(r"\\.", _blanked, code)  # bad escapes would warn
    try:
        with suppress(SyntaxError):
            return list(ast.walk(ast.parse(code)))
        # Python 3.11 refuses f"{order["id"]}", which the sandbox runs.
        return list(ast.walk(ast.parse(_F_STRING_TEXT.sub(_blanked, code))))
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "it is nested too deeply") from None


def instrumented(code: str, nodes: list[ast.AST]) -> tuple[str, list[int]]:
    """The script with the prelude's checks put in, and the numbers of the lines that this adds.

    The text is edited, and not written anew from its nodes, so that a traceback can quote it.
    """
    source = code.encode(errors="replace")
    line_starts = [0, 0, *accumulate(map(len, source.splitlines(keepends=True)))]

    def span(node: ast.expr | ast.stmt) -> tuple[int, int]:
        end = line_starts[node.end_lineno or 0] + (node.end_col_offset or 0)
        return line_starts[node.lineno] + node.col_offset, end

    edits: list[tuple[int, int, int, str]] = []  # from, to, the order at one place, the new text
    for value, use in _values_to_check(nodes):
        start, end = span(value)
        edits.append((start, start, 0, f"({CHECK}(("))
        edits.append((end, end, -start, f"),+{value.lineno},'{use}'))"))
    for value, name in _from_asyncio(nodes).items():
        if name in REPLACED and value.lineno == value.end_lineno:
            edits.append((*span(value), 0, f"asyncio_{name}"))
    functions = {node for node in nodes if isinstance(node, ast.AsyncFunctionDef)}
    functions -= _async_methods(nodes)  # Monty cannot decorate them
    added: list[int] = []
    for function in sorted(functions, key=span):
        start = span(function)[0]
        indent = source[line_starts[function.lineno] : start].decode()
        edits.append((start, start, 0, f"@{TRACK}\n{indent}"))
        added.append(function.lineno + len(added))
    pieces, at = [], 0
    for start, end, _, text in sorted(edits):
        pieces += [source[at:start], text.encode()]
        at = end
    return b"".join([*pieces, source[at:]]).decode(), added


def without_checks(traceback: str) -> str:
    """A traceback without the checks, or the carets that they have moved."""
    traceback = re.sub(rf"({CHECK}\(.*\n) *[~^]+\n", r"\1", traceback)
    return re.sub(rf"\({CHECK}\(\(|\),\+\d+,'\w+'\)\)", "", traceback)


def _values_to_check(nodes: list[ast.AST]) -> Iterator[tuple[ast.expr, str]]:
    """Each value that the script tests and that may be a call, with its use.

    What the script awaits elsewhere is left alone, as in `if task: await task`.
    """
    from_asyncio = _from_asyncio(nodes)
    awaited = {ast.dump(node.value) for node in nodes if isinstance(node, ast.Await)}
    for node in nodes:
        if isinstance(node, ast.Call) and node.func in from_asyncio:
            given = (each.value if isinstance(each, ast.Starred) else each for each in node.args)
            awaited.update(map(ast.dump, given))
    in_strings = _inside(nodes, ast.JoinedStr)  # whose columns Python 3.11 can get wrong
    for value, use in (each for node in nodes for each in _values_tested(node)):
        is_exempt = isinstance(value, _NEVER_A_CALL) or value in in_strings
        if not is_exempt and ast.dump(value) not in awaited:
            yield value, use


def forgotten_await(nodes: list[ast.AST], functions: Collection[str]) -> int | None:
    """The first line that plainly uses a call or a task without awaiting it.

    `if is_allowed():` would always be true, and a dropped write could fail unseen.
    """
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

    lines, calls_assigned = [], Counter[str]()
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) if is_call(value):
                calls_assigned[name] += 1
            case ast.Call(ast.Name("filter"), [ast.Name(name), _]) if name in awaitable:
                lines.append(node.lineno)
    awaited = {each.id for each in _inside(nodes, ast.Await) if isinstance(each, ast.Name)}
    always_calls = {name for name, n in calls_assigned.items() if n == bound[name]} - awaited
    lines += [
        used.lineno
        for node in nodes
        for used in _values_used(node)
        if is_call(used) or (isinstance(used, ast.Name) and used.id in always_calls)
    ]
    return min(lines, default=None)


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


def _name_bound(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
            return name
        case ast.alias():
            return node.asname or node.name
    return None


def _values_tested(node: ast.AST) -> list[tuple[ast.expr, str]]:
    """What a node tests, and how. A call that was not awaited is true, and equal to no result."""
    match node:
        case ast.If(one) | ast.While(one) | ast.IfExp(one) | ast.Assert(one) | ast.Match(one):
            return [(one, "truth")]
        case ast.UnaryOp(ast.Not(), one) | ast.Call(ast.Name("bool"), [one]):
            return [(one, "truth")]
        case ast.BoolOp(values=[*many, _]) | ast.comprehension(ifs=many):
            return [(each, "truth") for each in many]
        case ast.Call(ast.Name("all" | "any"), [ast.GeneratorExp(one) | ast.ListComp(one)]):
            return [(one, "truth")]
        case ast.Call(ast.Name("all" | "any"), [one]):
            return [(one, "items")]
        case ast.Compare(ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()]):
            return []  # it raises by itself
        case ast.Compare(one, comparators=many):
            return [(each, "equality") for each in (one, *many)]
    return []


def _values_used(node: ast.AST) -> list[ast.expr]:
    """What a node tests, shows or drops. None of these raises on a call that was not awaited."""
    match node:
        case ast.Expr(one) | ast.FormattedValue(one):
            return [one]
        case ast.BoolOp(values=many) | ast.Call(ast.Name("print"), many):
            return many
    return [value for value, _ in _values_tested(node)]
