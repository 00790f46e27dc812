"""Loop rerolling: the steps of a Python loop, which a trace has one by one, become one scan.

So a step is planned once. The backward sweep over a loop repeats too, and is found in the same way.

    compiling    decides whether a program is compiled so, by its `costs`. Read it first
    listing      a program as arrays, so that all the steps are examined at once
    periods      finds the segments in which the same kinds of op come round
    steps        works out what each step of a segment reads, which gives the scan's body
    search       chooses the segments that are better off as scans
    advancing    the indices and Python numbers that change from step to step
    reroll       puts the scans in place of the segments
    ops          the ops that it writes
"""
