"""Random draws, as pure ops of a key. `pullback.random` is their public face."""
