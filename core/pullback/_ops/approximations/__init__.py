"""Special functions for compiled code, which has only those of <math.h> to build them from.

lowering      lowers an elementwise op by running its own forward on symbols
rational      evaluates the fits in `coefficients`
gamma, error, bessel, elementary    the functions of `scipy.special`, under its names

Each function computes in its argument's dtype, and gives SciPy's results at poles and infinities.
It computes both sides of a `where`, so what is not taken may be anything.
"""
