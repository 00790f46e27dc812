"""What happens to the NumPy functions that are not simply pullback's of the same name."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


RENAMED = {"_riemann_zeta": "zeta", "_zeta": "zeta"}
"""The private ufuncs through which SciPy's public functions arrive."""

DESCRIBING = _names(
    """can_cast common_type diag_indices_from einsum_path iscomplexobj isrealobj ndim result_type
    shape size tril_indices_from triu_indices_from"""
)
"""These read shapes and dtypes alone."""

CONSTANT = _names(
    """allclose argpartition argwhere array2string array_equal array_equiv array_repr array_str
    count_nonzero digitize flatnonzero isin lexsort matrix_rank may_share_memory min_scalar_type
    packbits ravel_multi_index searchsorted shares_memory unpackbits unravel_index ix_"""
)
"""No gradient flows through these, so NumPy may run them on a tracked tensor's values."""

TAKES_LIKE = _names(
    """arange array asanyarray asarray ascontiguousarray asfortranarray empty eye frombuffer
    fromfile fromfunction fromiter fromstring full genfromtxt identity loadtxt ones require tri
    zeros"""
)
WRITES_FIRST_ARGUMENT = _names("copyto fill_diagonal place put put_along_axis putmask")
CHOOSES = _names("choose select take where")
"""A tensor may drive these to choose among things that are not numbers."""
