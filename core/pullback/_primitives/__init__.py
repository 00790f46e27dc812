"""The ops that the walks and the transforms themselves compute with. Imported as `prim`.

basic              arithmetic, casts, sums and rearrangements
indexing           reads and writes by index, and concatenation
index_templates    the form in which ops hold an index
partial            gradients that are not written out in full
roots              what keeps `norm(x) ** 2` smooth at 0
"""

from pullback._primitives.basic import *
from pullback._primitives.indexing import *
