"""Puts an agent's parts together, and runs the loop on them in this process."""
