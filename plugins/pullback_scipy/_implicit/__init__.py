"""Solutions of equations, differentiated by the implicit function theorem.

| File | What is there |
|---|---|
| `_functions` | `root`, `fixed_point` and `argmin`, each of which states a `_problem` |
| `_solution` | The op and its rules |
| `_direct` | Its value by SciPy, for one system |
| `_newton`, `_krylov` | Its value by loops that compile |
| `_searches` | The same rules for the searches of `scipy.optimize` |
"""

from pullback_scipy._implicit._solution import solution

__all__ = ["solution"]  # release 0.1.0 pickled the op by its place here
