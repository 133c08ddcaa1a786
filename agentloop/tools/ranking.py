"""Ranks tools for a query by their words, with the BM25 and the stemmer of SQLite's FTS5."""

import sqlite3
import threading
import unicodedata
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

import regex

from agentloop.models.protocol import ToolSpec

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}ー]"
_WORD = regex.compile(rf"({_UNSPACED}+)|[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]+", regex.V1)
_CAMEL_CASE = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")
_STOP_WORDS = frozenset(
    """a about all also am an and any are as at be been but by can could did do does for from had
    has have how i if in into is it its just like m me my need no not of on or our please s should
    so some such t than that the their them then there these they this those to us ve want was we
    were what when where which while who why will with would you your""".split()  # noqa: SIM905
)
_NO_SUBJECT = frozenset("add create delete get list mcp server set tool update".split())  # noqa: SIM905
_MAX_TERMS = 200
_MAX_SUBJECTS = 100


def _terms(text: str) -> Iterator[str]:
    """Words and their CamelCase parts. In scripts with no spaces, characters and their pairs."""
    for match in _WORD.finditer(unicodedata.normalize("NFKC", text)):
        if run := match[1]:
            yield from run
            yield from map(str.__add__, run, run[1:])
        else:
            word = match[0]
            parts = () if word.islower() else _CAMEL_CASE.split(word)
            for each in map(str.lower, [word, *parts] if parts[1:] else [word]):
                if each not in _STOP_WORDS:
                    yield each


def subjects(names: Iterable[str]) -> list[str]:
    """The words that are most common in some tools' names, with a prefix taken as one word."""
    prefixes: Counter[str] = Counter()
    words: Counter[str] = Counter()
    for name in names:
        prefix, _, rest = name.rpartition("__")
        prefixes.update([prefix] if prefix else [])
        words.update(w for w in _terms(rest) if w.isalpha() and w[1:] and w not in _NO_SUBJECT)
    ranked = [word for counts in (prefixes, words) for word, _ in counts.most_common()]
    return list(dict.fromkeys(ranked))[:_MAX_SUBJECTS]


def _fields(spec: ToolSpec) -> list[str]:
    parameters = [
        f"{name} {item.get('description', '') if isinstance(item, dict) else ''}"
        for name, item in spec.parameters.get("properties", {}).items()
    ]
    return [" ".join(_terms(text)) for text in (spec.name, spec.description, " ".join(parameters))]


class Index:
    """It is built at the first search, and serves any number of threads."""

    def __init__(self, specs: Sequence[ToolSpec]) -> None:
        self._specs, self._lock = specs, threading.Lock()
        self._names = {spec.name for spec in specs}
        self._database: sqlite3.Connection | None = None

    def best(self, query: str, count: int, without: Collection[str] = ()) -> list[str]:
        """The names of the best matches. A tool that the query names comes first."""
        words = [word.rstrip(".") for word in regex.findall(r"[\w./-]+", query)]
        names = [w for w in words if w in self._names and not (words[1:] and w.isalpha())]
        if query.strip() in self._names:  # a name may hold any character
            names.insert(0, query.strip())
        if terms := list(dict.fromkeys(_terms(query)))[:_MAX_TERMS]:
            with self._lock:
                self._database = self._database or self._built()
                rows = self._database.execute(
                    "SELECT rowid FROM tools WHERE tools MATCH ? "
                    "ORDER BY bm25(tools, 3, 1, 0.5), rowid LIMIT ?",
                    (" OR ".join(f'"{term}"' for term in terms), count + len(without)),
                )
                names += [self._specs[row].name for (row,) in rows]
        return [name for name in dict.fromkeys(names) if name not in without][:count]

    def _built(self) -> sqlite3.Connection:
        database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, database.close)
        with database:
            database.execute(
                "CREATE VIRTUAL TABLE tools USING "
                "fts5(name, description, parameters, content='', tokenize='porter unicode61')"
            )
            database.executemany(
                "INSERT INTO tools(rowid, name, description, parameters) VALUES (?, ?, ?, ?)",
                ((row, *_fields(spec)) for row, spec in enumerate(self._specs)),
            )
        return database
