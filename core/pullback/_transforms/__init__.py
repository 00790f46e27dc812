"""Function transforms. Each is a walk over the one graph."""
