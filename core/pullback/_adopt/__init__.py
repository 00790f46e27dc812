"""`pb.adopt`: code that nobody has edited computes with tensors.

While a block is open, an adopted module's references to NumPy and other libraries are swapped for
proxies. A proxy asks whether its own thread or task is in the block, and calls a stand-in if so.
When the last block ends the references are put back, so the module runs as it always did.

- `blocks`: `adopt` itself. `swapping`: which modules are swapped now, late imports included.
- `namespaces`: where a module keeps its references. `sources`: where it would notice a proxy.
- `proxies`: what takes their place. `calls`: whether a call goes to the stand-in or the original.
- `leftovers`: tensors left in caches. `advice`, `suspicions`: what errors and warnings say.
- `tables`: what the hook has answered. `stand_ins/`: the answers for NumPy and Python itself.
- `operands`: a tensor's operators, when the other operand is a library's object.
"""

from pullback._adopt.blocks import adopt

__all__ = ["adopt"]
