"""Any ordinary way to write or wrap a function makes a tool."""

from __future__ import annotations

import contextlib
import enum
import functools
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, NotRequired, Optional, TypedDict, Unpack

import pytest
import tenacity
from pydantic import BaseModel, Field, validate_call
from typing_extensions import Doc

from agentloop import Agent, ConfigError, Context, Tool, Toolbox, tool

if TYPE_CHECKING:
    from collections.abc import Sequence
    from fractions import Fraction as Ratio

    from a_package_that_is_not_installed import Connection

    import agentloop

Ctx = Context["Connection"]


def run(function, /, **arguments):
    made = function if isinstance(function, Tool) else tool(function)
    return Toolbox([made]).run_sync([(made.name, arguments)], deps=1)[0]


def shown(function):
    spec = tool(function).spec
    return spec.description + json.dumps(spec.parameters)


def plain_context(ctx: Context[Connection], n: int):
    return n + ctx.deps


def optional_context(n: int, ctx: Optional[Context[Connection]] = None):  # noqa: UP045
    return n + ctx.deps


def aliased_context(ctx: Ctx, n: int):
    return n + ctx.deps


def qualified_context(ctx: agentloop.Context[Connection] | None, n: int):
    return n + ctx.deps


def quoted_context(ctx, n):
    return n + ctx.deps


quoted_context.__annotations__ = {"ctx": Context["Connection"], "n": int}


def add_one(n: int) -> int:
    """Add one."""
    return n + 1


async def add_later(n: int) -> int:
    return n + 1


def positional_only(ctx: Context, n: int, /, *, step: int = 0):
    return n + ctx.deps + step


def passing_on(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def passing_on_later(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def supplying(function):
    return functools.wraps(function)(lambda n: function(1, n))


def add(step: int, n: int):
    return n + step


@contextlib.contextmanager
def transaction():
    yield


class Options(TypedDict):
    n: int
    step: NotRequired[int]


def unpacked(**options: Unpack[Options]):
    return options["n"] + options.get("step", 1)


class Adder:
    """Add one."""

    class Step(enum.IntEnum):
        ONE = 1

    def __call__(self, n: int, step: Step = Step.ONE):
        return n + step

    def method(self, n: int, step: Step = Step.ONE):
        return n + step

    @tool
    def list(self): ...

    @tool
    @passing_on
    def decorated(self, n: int, step: Step = Step.ONE, unused: list[int] | None = None):
        return n + step

    @tool
    @classmethod
    def over_classmethod(cls, n: int):
        return n + cls.Step.ONE

    @classmethod
    @tool
    def under_classmethod(cls, n: int):
        return n + cls.Step.ONE

    @tool
    @staticmethod
    def over_staticmethod(n: int):
        return n + 1


FORMS = {
    "a context's type for checkers only": lambda: plain_context,
    "optional context": lambda: optional_context,
    "aliased context": lambda: aliased_context,
    "qualified context": lambda: qualified_context,
    "quoted context": lambda: quoted_context,
    "context with a schema": lambda: Tool(
        plain_context, {"properties": {"n": {"type": "integer"}}}
    ),
    "positional only": lambda: positional_only,
    "unpacked keywords": lambda: unpacked,
    "sync over async": lambda: passing_on(add_later),
    "async over async": lambda: passing_on_later(add_later),
    "a decorator that supplies an argument": lambda: supplying(add),
    "cache": lambda: functools.cache(add_one),
    "tenacity": lambda: tenacity.retry(add_later),
    "validate_call": lambda: validate_call(add_one),
    "context manager": lambda: transaction()(add_one),
    "partial": lambda: functools.partial(add, 1),
    "named partial": lambda: functools.update_wrapper(functools.partial(add, 1), add),
    "decorated partial": lambda: tool(passing_on(functools.partial(add, step=1)), name="add"),
    "instance": Adder,
    "method": lambda: Adder().method,
    "decorated method": lambda: Adder().decorated,
    "over classmethod": lambda: Adder.over_classmethod,
    "under classmethod": lambda: Adder.under_classmethod,
    "over staticmethod": lambda: Adder().over_staticmethod,
}


@pytest.mark.parametrize("form", FORMS)
def test_it_runs_and_is_validated(form):
    assert run(FORMS[form](), n=2).value == 3
    assert run(FORMS[form](), n="two").outcome == "invalid"


def test_types_that_are_imported_only_for_checkers_are_found():
    def total(parts: Sequence[Ratio]) -> str:
        return str(sum(parts))

    assert run(total, parts=["1/2", "1/3"]).text == "5/6"


def test_starred_parameters_are_a_list_and_more_properties():
    def join(first: str, *rest: str, **counts: int):
        return [first, rest, counts]

    assert run(join, first="a", rest=["b"], c="1").value == ["a", ["b"], {"c": 1}]
    assert run(join, first="a", c="one").outcome == "invalid"


class Route(TypedDict):
    legs: list[Options]
    back: NotRequired[Route | None]


def test_the_standard_librarys_typed_dict_is_a_type():
    def sail(routes: list[Route]):
        return routes

    routes = [{"legs": [{"n": 1}], "back": {"legs": []}}]
    assert run(sail, routes=routes).value == routes
    assert run(sail, routes=[{"legs": [{"step": 1}]}]).outcome == "invalid"


def test_a_default_of_none_may_be_spelt_out():
    def find(limit: int = None):  # noqa: RUF013
        return [limit]

    assert run(find, limit=None).value == [None]


def test_a_decorator_does_not_expose_what_a_partial_bound():
    made = tool(passing_on(functools.partial(add, step=1)), name="add")
    assert run(made, n=1, step=5).outcome == "invalid"


def test_a_method_with_no_instance_is_refused():
    with pytest.raises(ConfigError, match="instance"):
        Agent(tools=[Adder.decorated])


@dataclass
class Price:
    cents: Annotated[int, "ONE"]


class Item(BaseModel):
    name: Annotated[str, "TWO"]


def test_every_description_of_a_parameter_is_shown():
    def sell(
        price: Price,
        item: Item,
        a: Annotated[int, "THREE", Field(gt=0)],
        b: Annotated[int, Doc("FOUR")] | None,
        c: Annotated[int, Field(description="FIVE")],
        d: Annotated[int, "SIX"] = Field(1, description="SEVEN"),
    ):
        """Sell.

        Args:
            c: EIGHT
        """

    words = ["ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN", "EIGHT"]
    assert [shown(sell).count(word) for word in words] == [1] * 8


@pytest.mark.parametrize(
    "docstring",
    [
        "ONE\n\nArgs:\n    n: TWO\n        THREE\n\nFOUR\n\nReturns:\n    int: FIVE",
        "ONE\n\nArgs:\n    n (int):\n        TWO\nNote:\n    THREE\nRaises:\n    E: FOUR\n\nFIVE",
        "ONE\n\nArgs:\n    n: TWO\n\nKeyword Args:\n    x: THREE\n\nExample:\n    FOUR\n    FIVE",
        "ONE\n\nParameters\n----------\nn : int\n    TWO\n\nTHREE\n\nNotes\n-----\nFOUR\nFIVE",
        "ONE\n\n:param int n: TWO\n:raises E: THREE\n\nFOUR\n\n:returns: FIVE\n:rtype: int",
        "ONE\nArgs:\nn - TWO\nTHREE: FOUR\nFIVE",
    ],
)
def test_each_part_of_a_docstring_is_shown_once(docstring):
    def act(n: int): ...

    act.__doc__ = docstring
    assert [shown(act).count(word) for word in ("ONE", "TWO", "THREE", "FOUR", "FIVE")] == [1] * 5


@pytest.mark.parametrize("function", [Adder(), functools.partial(add_one), passing_on(add_one)])
def test_the_docstring_is_found_under_wrappers(function):
    assert tool(function).spec.description == "Add one."
