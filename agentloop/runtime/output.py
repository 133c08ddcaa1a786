"""Typed answers: asks for JSON in the prompt, and validates what comes back.

No tool is forced, because some models refuse that. An adapter may have the schema enforced too.
"""

import re
from typing import Any

import pydantic

from agentloop.data.errors import ConfigError, OutputError
from agentloop.data.jsontext import dumps, loads
from agentloop.tools.misreadings import Misreadings
from agentloop.tools.parameters import Invalid, Untitled, for_pydantic
from agentloop.tools.schemas import branches, types_of

_FENCED = re.compile(r"^```\w*[ \t\r]*\n(.*?)^```", re.DOTALL | re.MULTILINE)
_EXAMPLE = re.compile(r"\b(?:example|e\.g|would|cannot|can['’]t|unable)\b|例如|示例|无法", re.I)
_NARROWING = {"enum", "const", "format", "pattern"}


class Output:
    """The type of an agent's answers."""

    def __init__(self, kind: Any) -> None:
        if isinstance(kind, dict):
            raise ConfigError("output takes a type, such as a pydantic model, and no JSON Schema.")
        try:
            self._adapter = pydantic.TypeAdapter(for_pydantic(kind, {}))
            self.schema = self._adapter.json_schema(schema_generator=Untitled)
        except (pydantic.PydanticUserError, NameError) as error:
            reason = str(error).splitlines()[0]
            raise ConfigError(f"output must be a type that pydantic validates: {reason}") from error
        options = branches([self.schema], self.schema)
        self._is_string = types_of(options) == {"string"}
        self._takes_prose = "string" in types_of([o for o in options if _NARROWING.isdisjoint(o)])
        self._misreadings = Misreadings(self.schema)
        self.guidance = (
            "When you have all that you need, give your final answer as JSON and nothing else. "
            f"It must fit this JSON Schema: {dumps(self.schema).decode()}"
        )

    def parse(self, text: str) -> Any:
        """The answer in a reply's text, or `Invalid`."""
        found, is_ambiguous = self._json_in(text)
        if is_ambiguous:
            why = "it mixes prose and JSON. Give only the JSON, or the whole text as a JSON string"
            raise Invalid([((), why)])
        try:
            answer = self._adapter.validate_json(found)
        except pydantic.ValidationError as error:
            raise Invalid.from_pydantic(error) from None
        validate = self._adapter.validate_json
        if faults := self._misreadings.find(loads(found), lambda v: validate(dumps(v)), answer):
            raise Invalid(faults)
        return answer

    def parse_stored(self, text: str) -> Any:
        """The answer of a run that has ended, which the model can no longer correct."""
        try:
            return self._adapter.validate_json(self._json_in(text)[0])
        except pydantic.ValidationError as error:
            why = Invalid.from_pydantic(error)
            message = f"The session's answer does not fit this agent's output type: {why}."
            raise OutputError(message, partial=text) from None

    def _json_in(self, text: str) -> tuple[str, bool]:
        """The text itself, the JSON that it encloses, or else the text as a JSON string.

        Also whether the answer could as well be the whole text.
        """
        text = text.strip()
        found, prose = (text, "") if _is_json(text) else _enclosed(text)
        may_be_whole = bool(prose) and self._takes_prose
        if not found or (self._is_string and (may_be_whole or not found.lstrip().startswith('"'))):
            return dumps(text).decode(), False
        return found, may_be_whole


def _enclosed(text: str) -> tuple[str, str]:
    """The JSON in a text's one code block or amid its prose, if any, and the prose around it.

    JSON that the prose may give only as an example is left out, so the model is asked again.
    """
    if text.count("```") == 2 and (fenced := _FENCED.search(text)):
        prose = text[: fenced.start()] + text[fenced.end() :]
        if '{"' not in prose and not _EXAMPLE.search(prose) and _is_json(fenced[1]):
            return fenced[1], prose.strip()
    # A list must stand on its own lines, or a footnote's "[1]" would pass for one.
    if start := re.search(r"\{(?!\})|(?<![^\n])\[", text):
        end = text.rfind("}" if start[0] == "{" else "]") + 1
        found, prose = text[start.start() : end], text[: start.start()] + text[end:]
        alone = start[0] == "{" or not text[end:].partition("\n")[0].strip()
        if alone and not _EXAMPLE.search(prose) and _is_json(found):
            return found, prose
    return "", text


def _is_json(text: str) -> bool:
    try:
        loads(text)
    except ValueError:
        return False
    return True
