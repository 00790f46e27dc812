"""Ops, tensors, the nodes behind them, and how applying an op extends the graph.

Read `node`, `tensor`, `op` and `dispatch` first. They are the whole of the common path.

    kernels, rules        finding an op's kernel and its rules, and reading a rule's signature
    guard, watch          guarding a user's forward, and noticing a rule that leaves the graph
    tracer                how `jit` and the debugger see ops and mutable state
    operands              what users pass, turned into tensors on one device
    export, conversion    the ways out of the graph, and when each is refused
    callsites, yielding   the caller's expression, for advice, and SciPy's `sparse @ tensor`
    lowering              the mark on a lowering rule that takes complex values
    ancestry              choosing the nodes that a walk visits
    markers               the ops that start and stop tracking
    replay, ownership     working out a dropped value, and telling when memory may be reused
    variable, scope       where a gradient is read, and one running call of a transform
    views, writes, chains NumPy's mutation, over values that never change
    ledger                letting go of old graphs
    dlpack                sharing memory with another library
"""
