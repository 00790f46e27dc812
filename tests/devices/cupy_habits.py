"""Where CuPy 14.2's functions go another way than NumPy's, restated on NumPy arrays.

Each names its place in CuPy's source. Where a GPU's order of work is not fixed, or a library leaves
a result undefined, the habit takes the least helpful outcome.
"""

import functools

import cupy
import numpy as np
import scipy.linalg
import scipy.signal

from devices.cupy_kernels import run_ufunc


def convolve(a, v, mode="full"):
    """_math/misc.py: `_fftconv_faster` is always True."""
    if a.dtype.kind in "biu" or v.dtype.kind in "biu":
        return np.convolve(a, v, mode)
    return scipy.signal.fftconvolve(*sorted((a, v), key=len, reverse=True), mode)


def argsort(a, axis=-1, kind=None):
    """cuda/cupy_thrust.cu: one row gets a radix sort, in which a NaN with its sign set is least."""
    if a.ndim == 1 and a.dtype.char in "fd":
        return np.lexsort((a, ~(np.isnan(a) & np.signbit(a))))
    return np.argsort(a, axis, kind="stable")


def sort(a, axis=-1, kind=None):
    return np.take_along_axis(a, argsort(a, axis), axis)


def unique(ar, return_index=False, return_inverse=False, return_counts=False, axis=None, **options):
    """_manipulation/add_remove.py: it sorts as above, and compares slices by subtracting them."""
    rows = ar.reshape(-1, 1) if axis is None else np.moveaxis(ar, axis, 0)
    rows = rows.reshape(len(rows), rows[:1].size)

    def compare(i, j):
        gaps = np.trim_zeros(signed[i] - signed[j], "f")
        return -1 if gaps.size and gaps[0] < 0 else 1

    signed = rows.astype(np.intp) if rows.dtype.kind == "u" else rows
    if axis is None:
        order = argsort(ar.ravel())
    else:
        order = np.array(sorted(range(len(rows)), key=functools.cmp_to_key(compare)), np.intp)
    rows, starts = rows[order], np.ones(len(order), bool)
    starts[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    if axis is None and options.get("equal_nan", True):
        starts[1:] &= ~np.isnan(rows[:-1, 0])
    inverse = np.empty_like(order)
    inverse[order] = np.cumsum(starts) - 1
    extras = [order[starts]] * return_index
    extras += [inverse.reshape(ar.shape if axis is None else -1)] * return_inverse
    extras += [np.diff([*np.flatnonzero(starts), len(starts)]).astype(np.intp)] * return_counts
    values = np.take(ar, order[starts], axis)
    return (values, *extras) if extras else values


def searchsorted(a, v, side="left"):
    """_sorting/search.py: the two dtypes meet by C's rules, so a float32 wins over any integer."""
    v = np.asarray(v)
    common = max(a.dtype, v.dtype, key=lambda t: (t.kind in "fc", t.itemsize, t.kind == "u"))
    if common.itemsize < 4 or common.kind == "c":
        common = np.result_type(a, v)
    return np.searchsorted(a.astype(common), v.astype(common), side)


def _position(extreme):
    """_core/_routines_statistics.pyx: of two NaNs, whichever comes to hand wins."""

    def position(a, axis=None, keepdims=False):
        places = np.cumsum(np.isnan(a), axis)
        last_nan = np.argmax(places, axis, keepdims=keepdims)
        found = extreme(a, axis, keepdims=keepdims)
        return np.where(np.isnan(a).any(axis, keepdims=keepdims), last_nan, found)

    return position


def _total(ufunc):
    """cuda/cupy_cub.cu: CUB keeps a running total in the array's own dtype, float16 included."""

    def total(a, axis=None, dtype=None, out=None, keepdims=False):
        if a.dtype != np.float16 or dtype not in (None, a.dtype) or not a.size:
            return ufunc.reduce(a, axis, dtype, out, keepdims)
        axes = np.lib.array_utils.normalize_axis_tuple(
            range(a.ndim) if axis is None else axis, a.ndim
        )
        for along in axes:
            a = np.take(ufunc.accumulate(a, along), [-1], along)
        return a if keepdims else a.squeeze(axes)

    return total


def matmul(a, b):
    """_core/_routines_linalg.pyx: one row times one column is a product and a sum."""
    if a.dtype == b.dtype == np.float16 and a.shape == b.shape[::-1] == (1, a.size):
        return FUNCTIONS["sum"](a * b.T, keepdims=True)
    return np.matmul(a, b)


def where(condition, x, y):
    return run_ufunc(cupy._sorting.search._where_ufunc, None, condition.astype(bool), x, y)


def round(a, decimals=0):
    a, core = np.asarray(a), cupy._core.core
    if decimals < 0 and a.dtype.kind in "iu":
        return run_ufunc(core._round_ufunc_neg_uint, None, a, -decimals)
    return run_ufunc(core._round_ufunc, None, a, decimals)


def isclose(a, b, rtol=1e-5, atol=1e-8, equal_nan=False):
    """_logic/comparison.py: a Python number becomes an array of float64."""
    a, b, comparison = np.asarray(a), np.asarray(b), cupy._logic.comparison
    is_complex = "c" in (a.dtype.kind, b.dtype.kind)
    ufunc = comparison._is_close_complex if is_complex else comparison._is_close
    return run_ufunc(ufunc, None, a, b, rtol, atol, equal_nan)


FUNCTIONS = {
    **{f.__name__: f for f in (argsort, convolve, isclose, matmul, round, searchsorted, sort)},
    **{f.__name__: f for f in (unique, where)},
    "argmax": _position(np.argmax),
    "argmin": _position(np.argmin),
    "prod": _total(np.multiply),
    "sum": _total(np.add),
    "take": functools.partial(np.take, mode="wrap"),
}
"""These serve as the methods of their names too."""


# cuSOLVER works in the matrix's own precision, as SciPy does and NumPy does not. It promises
# nothing for a matrix that is not finite.


def _finite(a):
    return np.where(np.isfinite(a), a, 0)


def eigh(a, UPLO="L"):
    if not a.size or a.dtype.char in "dD":  # SciPy goes through a stack in Python
        return np.linalg.eigh(_finite(a), UPLO)
    return tuple(scipy.linalg.eigh(_finite(a), lower=UPLO == "L", driver="evd"))


def svd(a, full_matrices=True, compute_uv=True):
    solver = scipy.linalg if a.size else np.linalg
    found = solver.svd(_finite(a), full_matrices, compute_uv)
    return tuple(found) if compute_uv else found


def solve(a, b):
    """linalg/_solve.py and cublas.py, where a stack's pointers come from `arange`."""
    if b.ndim > 1 and a.shape[:-1] != b.shape[:-1]:
        raise ValueError("CuPy's solve does not broadcast stacks")
    if a.ndim > 2 and a.size and not b.size:
        raise ZeroDivisionError("division by zero")
    return np.linalg.solve(a, b)


LINALG = {
    "det": lambda a: np.linalg.det(a.mT),  # its LU is cuBLAS's, and rounds unlike cuSOLVER's in inv
    "eig": lambda a: np.linalg.eig(_finite(a)),
    "eigh": eigh,
    "eigvals": lambda a: np.linalg.eigvals(_finite(a)),
    "eigvalsh": lambda a, UPLO="L": eigh(a, UPLO)[0],
    "lstsq": lambda a, b, rcond=None: np.linalg.lstsq(_finite(a), b, rcond),
    "solve": solve,
    "svd": svd,
}
