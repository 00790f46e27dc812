"""What every layer uses, and what knows nothing of tensors.

mode                  whether ops are recorded, and all else that a `with` block changes
blocks, generators    `no_grad`, `record` and the like for users, also inside a generator
trees, keys           nested containers, and hashable forms of settings
formulas              parsing the C expressions of `scalar=` and of lowering rules
picking               quick ways to take items from lists, for calls that take microseconds
frames                whose code a frame of the call stack is running
locking, lazy         the one lock, and imports on first use
annotations           the types that signatures share
"""
