"""`pure=True`: Python runs once, and its trace serves the later calls.

cache      picks the trace for a call, or makes one
compiled   runs a trace as native code
backward   makes that run one node under `grad`, with a compiled rule
"""
