"""The functions of `pullback.fft`: four ops in `transforms`, of which `functions` are composed.

`lowering` restates small transforms for compiled code.
"""
