import os
from pathlib import Path

import pytest

from agentloop import file_key
from agentloop.data.keys import as_keys, overlap


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("a", "a/b", True),
        ("a/", "a", True),
        ("a/b", "a/bc", False),
        (7, "7", True),
        (None, "a", True),
        ("", "a", True),
        ([], "a", True),
        (["a", "b"], {"b/1"}, True),
        (Path("a/b"), "a", True),
    ],
)
def test_keys_overlap_by_whole_segments(first, second, expected):
    assert overlap(as_keys(first), as_keys(second)) is expected


def test_every_spelling_of_a_path_has_one_key(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "docs")
    monkeypatch.chdir(tmp_path)
    spellings = ["docs/new.md", "./docs/../docs//new.md", "link/new.md", tmp_path / "docs/new.md"]
    assert len({file_key(path) for path in spellings}) == 1
    for folder in ("docs", ".", "/"):
        assert overlap(as_keys(file_key(folder)), as_keys(file_key("docs/new.md")))


def test_letter_case_counts_only_where_the_disk_says_so(tmp_path, monkeypatch):
    (tmp_path / "notes").touch()
    disk_ignores_case = (tmp_path / "NOTES").exists()
    assert (file_key(tmp_path / "notes") == file_key(tmp_path / "NOTES")) is disk_ignores_case
    if not disk_ignores_case:  # such a disk shows one file under both names
        os.link(tmp_path / "notes", tmp_path / "NOTES")
        assert file_key(tmp_path / "notes") == file_key(tmp_path / "NOTES")
