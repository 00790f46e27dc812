"""The functions of `pullback.random`.

`stream` turns a key into random numbers, the ops of `draws` take a key, and `state` hands keys out.
`generator` builds NumPy's distributions on those, and `functions` shares one generator. `lowering`
restates the simple draws for compiled code.
"""
