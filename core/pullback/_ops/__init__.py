"""The built-in ops, and the NumPy functions made of them.

An op is declared once, with its rules, beside the public function that checks arguments and
applies it. Most functions have no op of their own, and are composed of others. Read in this order:

- `converting`, `viewing`, `indexing`: making tensors, views, and reads and writes by index.
- `common`: the helpers of all the families. `layout`: the order of a result's axes in memory.
- The families: `ufuncs`, `arrays` and `products` make the top level. `linalg`, `fft`, `special`
  and `random` stand behind the public modules of those names.
- `approximations`: the special functions again, as compiled code computes them.
- `plugin`: hands the ops to the registry. `primitives` is there for old pickles alone.
"""
