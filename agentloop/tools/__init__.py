"""Declaring tools, and running them in this process."""
