"""Rewrite the last table of docs/jit-coverage.md: the built-in ops that have no compiled form."""

from fnmatch import fnmatchcase
from pathlib import Path

from pullback._compiler.algebra.lowering import has_rule
from pullback._registry.lookup import registered_ops
from pullback.testing._planning import BUILT_IN, STRUCTURAL

PAGE = Path(__file__).parents[1] / "docs" / "jit-coverage.md"
HEAD = "| Ops | Why they run on their kernels |\n|---|---|\n"
REASONS = {
    "sliding_dot": "No function applies it",
    "linalg.*": "They rest on LAPACK's eigenvalue, singular value and QR routines",
    "*inc* hyp* *zeta iv ive jv kv kve yv": (
        "The method and the number of terms depend on the arguments, so a vector's lanes part ways"
    ),
    "beta binom poch": "Ratios of `gamma` overflow, and `exp(gammaln)` loses digits",
    "ellip? expi": "They are rare in models, and no approximation has been fitted",
    "random.* gcd lcm": "They reject draws, shuffle or divide until they are done",
    "binary_exponent bitwise_count nextafter spacing": "A plan cannot see a number's bits",
    "sliding_window": "On the CPU it is a view, which the next loop reads in place",
    "empty_bins": "Values decide the length of `bincount`. Its sums do fuse",
    "transfer": "It copies to another device",
}


def table() -> str:
    left = sorted(
        op.name
        for op, plugin in registered_ops().items()
        if plugin == BUILT_IN and op not in STRUCTURAL and not (has_rule(op) or op._passes_on)
    )
    rows = []
    for patterns, reason in REASONS.items():
        names = [name for name in left if any(fnmatchcase(name, x) for x in patterns.split())]
        left = [name for name in left if name not in names]
        rows += [f"| {', '.join(f'`{name}`' for name in names)} | {reason} |\n"] * bool(names)
    if left:
        raise LookupError(f"give {left} a lowering rule, or a reason in {__file__}")
    return HEAD + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(HEAD)[0] + table(), "utf-8")
