"""How plain NumPy calls, and libraries written to the array API standard, reach pullback."""
