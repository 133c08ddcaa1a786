"""Reads the calls and the thinking that a model wrote as text, for native mode and for ReAct."""
