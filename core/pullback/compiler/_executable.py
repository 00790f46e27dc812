"""An optimised program, ready to run on new inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pullback.compiler._partition import partition
from pullback.compiler._piece import Compile, Piece
from pullback.compiler._program import Term, simplify


class Executable:
    def __init__(
        self, terms: Iterable[Term], inputs: Sequence[Term], outputs: Sequence[Term], hook: Compile
    ) -> None:
        self.inputs = list(inputs)
        self.terms, self.outputs = simplify(terms, outputs)
        self.steps = partition(self.terms, self.outputs, hook)
        last: dict[Term, int] = {}
        for n, step in enumerate(self.steps):
            touched = step.inputs + step.outputs if isinstance(step, Piece) else step.operands()
            last.update(dict.fromkeys(touched, n))
        for term in self.outputs:
            last.pop(term, None)
        self._dying: list[list[Term]] = [[] for _ in self.steps]
        for term, n in last.items():
            self._dying[n].append(term)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip(self.inputs, inputs, strict=True))
        # Generated code raises no floating-point warnings, so for one behaviour nothing here does.
        with np.errstate(all="ignore"):
            for step, dying in zip(self.steps, self._dying, strict=True):
                if isinstance(step, Piece):
                    arrays = [values[term] for term in step.inputs]
                    results = step.runner(arrays)(arrays, [values[term] for term in step.scalars])
                    values.update(zip(step.outputs, results, strict=True))
                else:
                    assert step.kernel is not None
                    args = [values[arg] if type(arg) is Term else arg for arg in step.args]
                    values[step] = step.kernel(*args, **step.settings)
                for term in dying:
                    del values[term]
        return [values[term] for term in self.outputs]
