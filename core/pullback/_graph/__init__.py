"""Tensors, the nodes behind them, and how applying an op extends the graph."""
