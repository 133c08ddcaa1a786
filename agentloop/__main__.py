"""`python -m agentloop`."""

from agentloop.cli import main

main(prog_name="agentloop")
