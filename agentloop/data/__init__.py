"""The values that every other layer shares, and the JSON forms in which users keep them."""
