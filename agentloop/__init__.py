"""The plan, act, observe loop of an LLM agent."""
