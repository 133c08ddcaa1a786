"""A session's log as rows on a time axis, for the demo, the terminal and the page to draw."""

from agentloop.timeline.rows import Row, Timeline
from agentloop.timeline.scale import Scale

__all__ = ["Row", "Scale", "Timeline"]
