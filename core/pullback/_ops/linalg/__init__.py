"""The ops behind `pullback.linalg`. Each takes a matrix or a stack of them."""
