"""The code that runs in the sandbox before a script, to see what cannot be seen from outside."""

from collections.abc import Iterable

CALL = "_call_tool"
TRACK = "_track"
CHECK, FORGOT = "_check_awaited", "_forgot_await"
LEFT_OVER = "_left_over()"
REPLACED = ("create_task", "gather")
"""What a script uses as `asyncio_NAME` in place of asyncio's own, which keep no list of tasks."""

# A script shares these globals and may name a variable `list`, so built-ins are bound early.
# Monty sends out what is not data as its `repr`, which looks like any other string. So iterables
# are made lists here, and the other objects are sent a second time, apart from the real strings.
_SOURCE = f"""
import asyncio, json

def _as_data(value, objects, type=type, iter=iter, isinstance=isinstance, dict=dict,
             plain=(str, int, float, bool, bytes, set, frozenset, type(None))):
    if type(value) in plain:
        return value
    if isinstance(value, dict):
        return {{key: _as_data(item, objects) for key, item in value.items()}}
    try:
        items = iter(value)
    except TypeError:
        objects.append(value)
        return value
    return [_as_data(item, objects) for item in items]

def _tool(name):
    def call(*args, **kwargs):
        objects = []
        return {CALL}(name, _as_data(args, objects), _as_data(kwargs, objects), objects)
    return call

async def _nothing():
    pass

def {CHECK}(value, line, use, type=type, lists=(list, tuple), coroutine=type(_nothing()),
            task=asyncio.Task):
    kind = type(value)
    if kind is coroutine or (kind is task and use != "equality"):  # as in `task in done`
        {FORGOT}(line)
    if use == "items" and kind in lists:
        for item in value:
            {CHECK}(item, line, "truth")
    return value

_unstarted, _created, _own_tasks = [], [], []

def {TRACK}(function):
    async def start(coroutine):
        _unstarted.pop()
        return await coroutine  # not in a `try`, which would cut an error's traceback
    def call(*args, **kwargs):
        coroutine = function(*args, **kwargs)
        _unstarted.append(None)
        return start(coroutine)
    return call

def _own_task(work, options, create=asyncio.create_task, repr=repr):
    if repr(work).startswith("<coroutine object"):  # a tool's call runs to its end regardless
        _own_tasks.append(create(work, **options))
        return _own_tasks[-1]

def asyncio_create_task(work, _create=asyncio.create_task, **options):
    _created.append(_own_task(work, options) or _create(work, **options))
    return _created[-1]

def asyncio_gather(*works, _gather=asyncio.gather, **options):
    return _gather(*[_own_task(work, {{}}) or work for work in works], **options)

def _left_over(repr=repr):
    errors = [task.exception() for task in _created if task.done()]
    running = [None for task in _own_tasks if not task.done()]
    return _unstarted + running != [], [repr(error) for error in errors if error]
"""


def prelude(functions: Iterable[str]) -> str:
    """Defines the functions, and imports the modules that models take for granted."""
    return _SOURCE + "".join(f"{name} = _tool({name!r})\n" for name in functions)
