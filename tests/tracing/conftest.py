import logging

import pytest


@pytest.fixture(autouse=True)
def no_complaint_from_opentelemetry(caplog):
    """It only logs a context detached in the wrong place, a bad attribute or a second end."""
    yield
    records = caplog.get_records("call")
    assert not [r for r in records if r.name.startswith("opentel") and r.levelno >= logging.WARNING]
