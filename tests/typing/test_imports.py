"""No module of the core is part of an import cycle. `lint-imports` keeps the layers apart."""

import graphlib

import pytest

grimp = pytest.importorskip("grimp")


def test_the_modules_can_be_put_in_an_order():
    graph = grimp.build_graph("pullback", exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("pullback._graph.node") < order.index("pullback._jit.function")
