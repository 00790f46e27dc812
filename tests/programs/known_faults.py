"""The faults that are still to be mended, which the generator keeps off.

Each is the set of features that together may bring it about. No program has all of one set.
Delete an entry with its fault. `python -m programs.hunt --with-known-faults` ignores them all.
"""

KNOWN_FAULTS = {
    "a read-only view comes out of a trace writable": {"read-only view within pure"},
    "a trace forgets the view that a gradient is asked at": {"pure", "gradient at a captured view"},
    "a trace misses that a captured view has become a variable": {"pure", "marked view"},
    "a trace freezes the attributes of an argument": {"pure", "changed attribute"},
    "a float argument is a tensor in a trace": {"sum of comparisons within pure"},
    "a trace forgets that record() is a step": {"record within pure"},
    "a write by another thread during a trace is lost": {"thread within pure"},
    "vmap does not see a pure call in another thread": {"pure within thread", "thread within vmap"},
}
