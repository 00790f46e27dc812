"""What the author of a rule, a backend or a tool needs. The built-in ops use the same names.

| For | Names |
|---|---|
| Rules as quick as the built-in ones | `Masked`, `Selected`, `Cleared`, `Product`, `ARRAY` |
| Shape and lowering rules | `ArrayType`, `Lowering`, `NotFusable`, `takes_complex` |
| Wrapping a kernel | `declared_kernel` |
| State that `jit(pure=True)` must follow | `watch`, `impure` |
| An op that calls a function, as a solver does | `closure_convert`, `Closed` |
| A stand-in that must give an `np.matrix` | `as_matrix` |
| Reading or changing a function | `trace`, `rewrite`, `evaluate`, and the classes that they use |
"""

from pullback._api.matrix import as_matrix
from pullback._compiler.algebra.lowering import Lowering
from pullback._graph.kernels import declared_kernel
from pullback._graph.lowering import takes_complex
from pullback._graph.tracer import impure, watch
from pullback._loops.conversion import Closed, closure_convert
from pullback._primitives.index_templates import ARRAY
from pullback._primitives.partial import Cleared, Masked, Product, Selected
from pullback._program.program import Equation, Program
from pullback._registry.types import ArrayType
from pullback._transforms.tracing import Traced, evaluate, rewrite, trace
from pullback.errors import NotFusable

__all__ = [
    "ARRAY", "ArrayType", "Cleared", "Closed", "Equation", "Lowering", "Masked", "NotFusable",
    "Product", "Program", "Selected", "Traced", "as_matrix", "closure_convert", "declared_kernel",
    "evaluate", "impure", "rewrite", "takes_complex", "trace", "watch",
]  # fmt: skip
