"""The imperative style: marked variables, `backward` and `.grad`.

backward    the entry points
marking     making variables, and `.grad`
steps       storing gradients, by "add" or "write"
overlap     whether a write has reached a marked view
"""
