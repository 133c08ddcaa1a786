"""The code that runs in the sandbox before a script, to see what cannot be seen from outside."""

from collections.abc import Iterable

CALL = "_call_tool"
CREATE_TASK = "asyncio_create_task"
TASKS_LEFT = "_tasks_left()"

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

_tasks = []

def {CREATE_TASK}(coroutine, _create=asyncio.create_task, **options):
    _tasks.append(_create(coroutine, **options))
    return _tasks[-1]

def _tasks_left(repr=repr):
    ended = [task for task in _tasks if task.done()]
    errors = [repr(task.exception()) for task in ended if task.exception()]
    return ended != _tasks, errors
"""


def prelude(functions: Iterable[str]) -> str:
    """Defines the functions, and imports the modules that models take for granted."""
    return _SOURCE + "".join(f"{name} = _tool({name!r})\n" for name in functions)
