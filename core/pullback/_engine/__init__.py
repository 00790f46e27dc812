"""The two walks over the graph: reverse mode down it, and forward mode up it.

Read `reverse` first, with `calling` (one node's rule) and `cotangents` (adding up).

    tangents, tangent_rules    forward mode, and one node's tangent rule
    masks, varying             keeping unused positions from passing NaN back, and forward
    unmasked                   trying a walk with no masks first
    sweeping, deferring        running the large elementwise ops of many rules in one pass
    recipes                    such an op, as the steps of that pass
    linearity                  whether a rule may be transposed
    opaque                     rules that compute on raw arrays
    smoothing                  keeping `norm(x) ** 2` smooth at 0
    hooks                      `register_hook`
"""
