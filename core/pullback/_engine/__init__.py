"""The reverse walk, and the imperative style that is built on it.

Read `reverse` first, with `calling` (one node's rule) and `cotangents` (adding up), and then
`backward`, which holds the entry points.

    masks       keeping unused positions from passing NaN back
    smoothing   keeping `norm(x) ** 2` smooth at 0
    hooks       `register_hook`
    opaque      rules that compute on raw arrays
    marking     making variables, and `.grad`
    steps       storing gradients: "add" and "write"
    ledger      letting go of old graphs
    function    `autograd.Function`
"""
