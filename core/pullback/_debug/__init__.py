"""Finding out why a gradient is NaN, zero or slow."""

from pullback._debug.anomaly import detect_anomaly
from pullback._debug.drawing import draw
from pullback._debug.explaining import explain
from pullback._debug.profiling import profile

__all__ = ["detect_anomaly", "draw", "explain", "profile"]
