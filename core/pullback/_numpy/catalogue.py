"""What happens to the NumPy functions that are not simply pullback's of the same name."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


RENAMED = {"_riemann_zeta": "zeta", "_zeta": "zeta"}
"""The private ufuncs through which SciPy's public functions arrive."""

CONSTANT = _names("array2string array_repr array_str common_type in1d min_scalar_type")
"""No gradient flows through these, so NumPy may run them on a tracked tensor's values."""

READING = _names("frombuffer fromfile fromiter fromstring genfromtxt loadtxt")
"""These take no array. Given `like=t`, their result is a tensor on the device of `t`."""

LEFT_OUT = {
    "A file holds no gradient, so a tracked tensor takes `detach()` first.": _names(
        "save savetxt savez savez_compressed"
    ),
    "Tensors hold no dates.": _names(
        "busday_count busday_offset datetime_as_string is_busday isnat"
    ),
    "Tensors hold no strings.": _names("numpy.char numpy.strings"),
    "Tensors hold no records.": _names("numpy.lib.recfunctions"),
}
"""Functions, or whole modules, by the reason why pullback has no version of them."""

TAKES_LIKE = _names(
    """arange array asanyarray asarray ascontiguousarray asfortranarray empty eye fromfunction full
    identity ones require tri zeros"""
)
WRITES_FIRST_ARGUMENT = _names("copyto fill_diagonal place put put_along_axis putmask")

CONVERTING = _names("atleast_1d atleast_2d")
"""Libraries use these in place of `asarray`, and hand the result to compiled code."""
