"""Aids for testing agents."""
