"""The types that signatures share. Only type checkers need them, so the stub beside defines them.

Here each is a placeholder, which costs no time to import and lets `typing.get_type_hints` work.
"""

from typing import Any

AxisLike = DTypeLike = Out = ShapeLike = TensorLike = Any
Array = HasType = HostArray = Namespace = Any
