"""Plugins and their hooks, and the backends, devices and ops that they supply."""
