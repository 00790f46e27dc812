"""The ops behind `pullback.fft`."""
