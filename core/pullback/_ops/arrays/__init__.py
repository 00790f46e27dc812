"""NumPy's array functions, a file for each family.

`shapes`, `creation`, `joining`, `reductions` and `moments` load with pullback, and the rest build
on them. `reductions` shows the pattern: an op, its rules, and then the functions that apply it.
`scan_lowering` and `sort_lowering` hold the long lowering rules.
"""
