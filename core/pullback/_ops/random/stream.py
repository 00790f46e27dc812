"""Random numbers as a hash of a key and a position, in any array namespace.

Nothing is read on the host, a batch of keys draws at once, and every device gets the same bits.
The hash is SplitMix64 (Steele, Lea and Flood, 2014), with a second word of key between its rounds.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from pullback._base.annotations import DTypeLike, Namespace
from pullback._registry.backend import Array

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_BLOCK = 1 << 13
"""Positions hashed at a time on the host, so that the hash's passes stay in the cache."""


def scramble(words: Array, tweak: Array | None = None) -> Array:
    """Hash 64-bit words, in place."""
    words ^= words >> 30
    words *= MULTIPLIERS[0]
    if tweak is not None:
        words ^= tweak
    words ^= words >> 27
    words *= MULTIPLIERS[1]
    words ^= words >> 31
    return words


def _fraction(words: Array, dtype: DTypeLike) -> Array:
    """Strictly between 0 and 1, so that every logarithm and quotient of it is finite."""
    digits = np.finfo(dtype).nmant
    words >>= 64 - digits
    values = words.view(np.int64).astype(dtype)
    values += 0.5
    values *= 2.0**-digits
    return values


class Stream:
    """Successive arrays of one shape. A key of shape (*batch, 2) gives arrays (*batch, *shape)."""

    def __init__(self, key: Array, shape: tuple[int, ...], xp: Namespace, on_host: bool) -> None:
        self.xp = xp
        self.shape = (*key.shape[:-1], *shape)
        self._key = scramble(key.copy())
        self._size = math.prod(shape)
        self._block = _BLOCK if on_host else self._size
        self._position = 0

    def _hashed(self, start: int, stop: int) -> Array:
        positions = self.xp.arange(start, stop, dtype=np.uint64) * GOLDEN
        return scramble(positions + self._key[..., :1], self._key[..., 1:])

    def _draw(self, make: Callable[..., Array], dtype: DTypeLike, words: int = 1) -> Array:
        """Apply `make` to `words` arrays of fresh bits, a block at a time."""
        size, first = self._size, self._position
        self._position += words * size
        firsts = [first + word * size for word in range(words)]
        if size <= self._block:
            return make(*[self._hashed(n, n + size) for n in firsts]).reshape(self.shape)
        values = self.xp.empty((*self._key.shape[:-1], size), dtype=dtype)
        for start in range(0, size, self._block):
            stop = min(start + self._block, size)
            values[..., start:stop] = make(*[self._hashed(n + start, n + stop) for n in firsts])
        return values.reshape(self.shape)

    def bits(self) -> Array:
        return self._draw(lambda words: words, np.uint64)

    def uniform(self, dtype: DTypeLike = np.float64) -> Array:
        return self._draw(lambda words: _fraction(words, dtype), dtype)

    def normal(self, dtype: DTypeLike = np.float64) -> Array:
        """Box and Muller's transform. The radius has all its digits, for the sake of the tails."""
        xp = self.xp

        def make(first: Array, second: Array) -> Array:
            radius = xp.sqrt(-2 * xp.log(_fraction(first, np.float64))).astype(dtype, copy=False)
            return radius * xp.cos(_fraction(second, dtype) * math.pi)

        return self._draw(make, dtype, words=2)

    def below(self, span: Array | int) -> Array:
        """Integers from 0 up to `span`. Up to 2**32, the bias of a remainder is under 2**-32."""
        words = self.bits()
        if isinstance(span, int):
            if span == 1 << 64:
                return words
            if span <= 1 << 32:
                return words % np.uint64(span)
            span = self.xp.full((), np.uint64(span), dtype=np.uint64)
        surplus = self.xp.negative(span) % span  # 2**64 % span
        while (rejected := words < surplus).any():
            words = self.xp.where(rejected, self.bits(), words)
        return words % span

    def gamma(self, shape: Array) -> Array:
        """Marsaglia and Tsang's rejection method, boosted for shapes under 1."""
        xp = self.xp
        small = shape < 1
        boost = self.uniform() ** xp.where(small, 1 / xp.maximum(shape, 1e-300), 0.0)
        d = shape + small - 1 / 3
        result, waiting = xp.zeros(self.shape), xp.ones(self.shape, dtype=bool)
        while waiting.any():
            x = self.normal()
            v = xp.maximum((1 + x / xp.sqrt(9 * d)) ** 3, 1e-300)
            bound = x * x / 2 + d * (1 - v + xp.log(v))
            accepted = waiting & (xp.log(self.uniform()) < bound)
            result, waiting = xp.where(accepted, d * v, result), waiting & ~accepted
        return result * boost

    def binomial(self, n: Array, p: Array) -> Array:
        """Count the n uniform points below p: draw their median, and go on in one half."""
        xp = self.xp
        count = xp.zeros(self.shape)
        while (n > 1).any():
            rank = xp.floor(n / 2) + 1
            lower, upper = self.gamma(rank), self.gamma(xp.maximum(n + 1 - rank, 1))
            median = lower / (lower + upper)
            below = (median < p) & (n > 0)
            count = count + below * rank
            n = xp.where(below, n - rank, rank - 1)
            p = xp.where(below, (p - median) / (1 - median), xp.minimum(p / median, 1))
        return count + ((n > 0) & (self.uniform() < p))

    def poisson(self, rate: Array) -> Array:
        """Count arrivals up to a time: leap ahead until one overshoots, then thin that leap."""
        xp = self.xp
        count, spare, share = (xp.zeros(self.shape) for _ in range(3))
        while (rate > 0).any():
            leap = xp.floor(rate) + 1
            time = self.gamma(leap)
            arrived, overshot = time < rate, (time >= rate) & (rate > 0)
            count = count + arrived * leap
            spare = xp.where(overshot, leap - 1, spare)
            share = xp.where(overshot, rate / time, share)
            rate = xp.where(arrived, rate - time, 0.0)
        return count + self.binomial(spare, share)
