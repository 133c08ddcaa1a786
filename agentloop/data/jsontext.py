"""Reads and writes JSON as UTF-8, whatever surrogate code points the text holds."""

import json
import math
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from agentloop.data.tables import plain


def mend(text: str) -> str:
    """Join surrogate pairs and replace lone surrogates, which UTF-8 cannot carry."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def mend_all(value: Any) -> Any:
    """Mend every string in JSON-like data."""
    if isinstance(value, str):
        return mend(value)
    if isinstance(value, dict):
        return {mend_all(key): mend_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mend_all(item) for item in value]
    return value


def excess(value: Any, depth: int) -> str:
    """Why parsed JSON would not survive being written and read again, or "" if it would."""
    boxes: list[Any] = [[value]]
    for _ in range(depth + 1):
        level = [item for box in boxes for item in (box.values() if isinstance(box, dict) else box)]
        if math.inf in level or -math.inf in level:
            return "a number is too large"
        if not (boxes := [item for item in level if item and isinstance(item, dict | list)]):
            return ""
    return f"nested more than {depth} deep"


def dumps(value: Any) -> bytes:
    """Compact JSON for anything that pydantic can serialise, and for rows, arrays and frames."""
    try:
        return to_json(value, inf_nan_mode="strings", fallback=plain)
    except (PydanticSerializationError, UnicodeEncodeError) as error:
        if "surrogate" not in str(error):
            raise
    data = to_jsonable_python(mend_all(value), fallback=lambda item: mend_all(plain(item)))
    return to_json(mend_all(data), inf_nan_mode="strings")  # now inside dataclasses and models too


def loads(text: str | bytes) -> Any:
    """Parse JSON nested at most 200 deep, or raise `ValueError`.

    Lone surrogates are kept, because a stream may split a pair between two chunks.
    """
    try:
        return from_json(text, allow_inf_nan=False, cache_strings="keys")  # values seldom repeat
    except (TypeError, ValueError) as error:
        if isinstance(error, ValueError) and not any(
            word in str(error) for word in ("surrogate", "hex escape")
        ):
            raise
    try:
        value = json.loads(text)
        from_json(json.dumps(mend_all(value)), allow_inf_nan=False)  # the same limits hold
    except RecursionError:
        raise ValueError("recursion limit exceeded") from None
    return value
