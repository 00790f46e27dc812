"""Tensors, the nodes behind them, and how applying an op extends the graph.

Read `node`, `tensor`, `mode` and `dispatch` first. They are the whole of the common path.

    ancestry    choosing the nodes that a walk visits
    operands    what users pass, turned into tensors on one device
    markers     the ops that start and stop tracking
    replay      working out a value that was dropped
    variable    a place where a gradient is read
    scope       one running call of a transform, and what may not outlive it
    blocks      `no_grad`, `record` and the like, for users
    generators  those blocks inside a generator
    views, writes, chains, overlap, ownership
                NumPy's mutation, over values that never change
    export, conversion, dlpack
                the ways out of the graph, and when each is refused
    tracer      the door through which `jit` and the debugger see every op
    watch       noticing that a rule leaves the graph
    guard       the wrappers around a user's forward
"""
