"""One adapter per wire format."""
