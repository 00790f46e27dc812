"""The built-in ops, a file to a family, and the NumPy functions made of them."""
