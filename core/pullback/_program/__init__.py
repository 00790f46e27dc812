"""`Program`: a function as a list of ops. It is what `jit` compiles, and what an op can hold.

Read `program` first, with its one `evaluate`.

    calls           what an op gives for operands of given types
    staging         the tracer that puts ops into a program, and computes their values later
    recorder        that tracer, with a record of all the mutable state that it meets (`sources`)
    tracing         running a function under it, within limits on its `growth`
    summary         judging the record, and the function's `results`
    traces          the outcome: a program that stands in for the function
    guards          what must still hold for that, with `snapshots` of objects
    graphs          a program from nodes that were recorded already
    subprogram      the op that holds a program
    flow            loops and branches as data, and which inputs each output depends on
"""
