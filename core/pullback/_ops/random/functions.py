"""The module-level functions, which draw from one shared generator."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._base.annotations import DTypeLike
from pullback._graph.tensor import Tensor
from pullback._ops.random.generator import Generator, Place, Size

_shared = Generator()

seed = _shared.seed
get_state = _shared.get_state
set_state = _shared.set_state
beta = _shared.beta
binomial = _shared.binomial
chisquare = _shared.chisquare
choice = _shared.choice
dirichlet = _shared.dirichlet
exponential = _shared.exponential
gamma = _shared.gamma
gumbel = _shared.gumbel
integers = _shared.integers
laplace = _shared.laplace
logistic = _shared.logistic
lognormal = _shared.lognormal
multivariate_normal = _shared.multivariate_normal
normal = _shared.normal
permutation = _shared.permutation
poisson = _shared.poisson
random = _shared.random
shuffle = _shared.shuffle
standard_cauchy = _shared.standard_cauchy
standard_exponential = _shared.standard_exponential
standard_normal = _shared.standard_normal
standard_t = _shared.standard_t
uniform = _shared.uniform


def default_rng(seed: Any = None) -> Generator:
    """Make a generator with a state of its own. A generator is handed back as it is."""
    return seed if isinstance(seed, Generator) else Generator(seed)


def rand(*shape: int, dtype: DTypeLike = np.float64, device: Place = None) -> Tensor:
    """Uniform between 0 and 1."""
    return random(shape, dtype, device=device)


def randn(*shape: int, dtype: DTypeLike = np.float64, device: Place = None) -> Tensor:
    """Normal with mean 0 and variance 1."""
    return standard_normal(shape, dtype, device=device)


def randint(
    low: Any, high: Any = None, size: Size = None, dtype: DTypeLike = int, *, device: Place = None
) -> Tensor:
    """Integers from `low` up to `high`, or from 0 up to `low`."""
    return integers(low, high, size, dtype, device=device)
