"""The pytest plugin for cassettes."""
