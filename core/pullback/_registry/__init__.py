"""Ops, their rules, backends and devices, and the plugin hooks that supply them."""
