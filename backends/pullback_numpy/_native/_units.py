"""Gathers kernels into C files of a bounded size, which compile side by side in linear time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pullback_numpy._native._loops import Kernel
from pullback_numpy._native._tiling import ceil_div
from pullback_numpy._native._vectors import prelude

_UNIT_CHARACTERS = 40_000
_MIN_CHARACTERS_TO_SPLIT = 20_000  # below this, starting a second compiler costs more


def gather(kernels: Sequence[Kernel], vector_bytes: int) -> dict[str, list[int]]:
    """Each file's source, with the kernels that it defines as `task_{i}` and `finish_{i}`."""
    units = {}
    for widest in sorted({kernel.widest for kernel in kernels}):
        sizes = {i: len(k.source) for i, k in enumerate(kernels) if k.widest == widest}
        total = sum(sizes.values())
        count = max(ceil_div(total, _UNIT_CHARACTERS), 1 + (total > _MIN_CHARACTERS_TO_SPLIT))
        largest_first = sorted(sizes, key=lambda i: -sizes[i])
        for members in filter(None, (largest_first[start::count] for start in range(count))):
            units[_source({i: kernels[i] for i in members}, vector_bytes, widest)] = members
    return units


def _source(kernels: dict[int, Kernel], vector_bytes: int, widest: int) -> str:
    members = kernels.values()
    bits = sorted({count for kernel in members for count in kernel.float_bits})
    parts = [prelude(vector_bytes, widest, bits, any(k.uses_functions for k in members))]
    for name, kind in sorted({pair for kernel in members for pair in kernel.called_functions}):
        args = "xy"[: getattr(getattr(np, name, None), "nin", 1)]
        head = f"{kind}v call_{name}_{kind}({', '.join(f'{kind}v {x}' for x in args)})"
        body = f"return {name}_{kind}({', '.join(args)});"
        parts.append(f"static __attribute__((noinline, const)) {head} {{ {body} }}")
    if any(kernel.uses_libm for kernel in members):
        parts.append("#include <tgmath.h>")
    for i, kernel in kernels.items():
        parts += [f"#define TASK task_{i}\n#define FINISH finish_{i}", kernel.source]
        parts.append("#undef TASK\n#undef FINISH\n")
    return "\n".join(parts)
