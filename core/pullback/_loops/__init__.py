"""Loops and branches that are traced once, and are then one op.

Read `functions` first, and then `scans`, whose op is also the derivative of every loop.

    tracer        tracing a body, which has no values
    bodies        a user's body: its carry's types, and the captured tensors that it writes
    values        the arrays and numbers that a body takes and gives
    closures      letting it index the NumPy arrays that it closes over
    ops           what the ops share, and tracing the bodies that their rules make
    derivatives   a body's gradients and tangents, by the ordinary walks
    residuals     what a scan stores for its derivatives, and what they compute again
    min_cut       the algorithm that chooses those
    branches      the op behind `cond`
    whiles        the op behind `while_loop`, whose derivatives are scans of its length
    conversion    `extend.closure_convert`, which traces a function as a body
"""

from pullback._loops.functions import cond, fori_loop, scan, while_loop

__all__ = ["cond", "fori_loop", "scan", "while_loop"]
