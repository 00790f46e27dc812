"""The functions of `pullback.fft`: four ops in `transforms`, of which `functions` are composed."""
