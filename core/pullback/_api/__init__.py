"""What makes the layers below one library: the methods of `Tensor`, and the names in `pullback`."""
