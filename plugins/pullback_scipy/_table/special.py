"""`pullback_scipy.special`, against SciPy."""

from pullback_scipy._table import reals, row

ANY = reals(2, 3)

CASES = [
    row("special.softmax", ANY, axis=1),
    row(lambda sp, x: sp.special.log_softmax(x, 0), ANY),
    row("special.logsumexp", ANY, 1, reals(3, low=0.5), keepdims=True),
]
