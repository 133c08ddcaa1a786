"""The agent behind `agentloop demo`: a small shop, and a script that stands in for the model."""
