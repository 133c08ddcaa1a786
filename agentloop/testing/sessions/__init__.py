"""Replays a stored session against today's agent."""
