"""The Laplacian of a graph, as in `scipy.sparse.csgraph`."""

from __future__ import annotations

from typing import Any

import pullback as pb
from pullback_scipy._operands import tensors
from pullback_scipy._unsupported import refuses
from pullback_scipy.linalg._operands import adjoint
from pullback_scipy.sparse._adopted import left_to_scipy
from pullback_scipy.sparse._base import as_sparse, issparse
from pullback_scipy.sparse._building import diags_array
from pullback_scipy.sparse._formats import coo_array

__all__ = ["laplacian"]


def _stand_ins() -> dict[str, Any]:
    return left_to_scipy("sparse.csgraph", __all__)


@refuses("form", copy="The graph is never overwritten.")
def laplacian(
    csgraph: Any,
    normed: bool = False,
    return_diag: bool = False,
    use_out_degree: bool = False,
    *,
    copy: bool = True,
    form: str = "array",
    dtype: Any = None,
    symmetrized: bool = False,
) -> Any:
    """Give the Laplacian of a dense or sparse matrix of weights, whose diagonal is not read."""
    is_sparse = issparse(csgraph)
    graph: Any = as_sparse(csgraph) if is_sparse else tensors(csgraph)[0]
    if graph.ndim != 2 or graph.shape[0] != graph.shape[1]:
        raise ValueError(f"laplacian needs a square matrix, not shape {graph.shape}")
    if symmetrized:
        graph = graph + (graph.conj().T if is_sparse else adjoint(graph))
    if is_sparse:
        edges = graph._like(graph._settled().where(graph.rows != graph.columns), "coo")
        degrees = coo_array(edges).sum(axis=int(use_out_degree))
    else:
        edges = pb.where(pb.eye(len(graph), dtype=bool, device=graph.device), 0, graph)
        degrees = edges.sum(axis=int(use_out_degree))
    diagonal = degrees
    if normed:
        is_joined = degrees != 0
        degrees = pb.sqrt(pb.where(is_joined, degrees, 1))
        diagonal = is_joined.astype(degrees.dtype)
        edges = edges / degrees[:, None] / degrees
    found = (-edges + diags_array(diagonal)).tocoo() if is_sparse else pb.diag(diagonal) - edges
    if dtype is not None:
        found, degrees = found.astype(dtype), degrees.astype(dtype)
    return (found, degrees) if return_diag else found
