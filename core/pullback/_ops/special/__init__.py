"""The functions of `pullback.special`."""
