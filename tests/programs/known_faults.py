"""The faults that are still to be mended, and the stated limits, which the generator keeps off.

Each is the set of features that together may bring it about. No program has all of one set.
Delete an entry with its fault. `python -m programs.hunt --with-known-faults` ignores them all.
"""

KNOWN_FAULTS = {
    "a trace does not see what only another thread reads (docs/limits.md)": {"thread within pure"},
    "a traced cond is tracked if either branch is (docs/loops.md)": {"session", "cond"},
}
