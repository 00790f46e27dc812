"""`pure=True`: Python runs once, and its trace serves the later calls.

cache      picks the trace for a call, or makes one
compiled   runs a trace as native code, which under `grad` is one node with a compiled backward
"""
