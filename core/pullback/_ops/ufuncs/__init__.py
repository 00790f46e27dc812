"""NumPy's elementwise functions.

`ufunc` has the class that gives an op NumPy's keywords, and `methods` its `reduce` and the like.
`arithmetic`, `exponential`, `logic`, `selection` and `uncommon` declare the ufuncs. `functions` and
`dtypes` hold those that are no ufuncs in NumPy. `slopes` and `series` are ops for rules to apply,
and `regions` helps with a rule that needs another formula somewhere.
"""
