"""What every layer uses, and what knows nothing of tensors.

trees      nested containers
locking    the one lock, and changes that an interrupt cannot split
"""
