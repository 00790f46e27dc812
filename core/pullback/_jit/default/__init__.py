"""The default mode: Python runs on every call, so nothing can go stale.

tracer   puts ops off, and runs them as one program when a value is needed
cache    finds the compiled form of an equal program
costs    tells whether fusing a program makes up for putting it off
"""
