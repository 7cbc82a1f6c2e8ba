"""`lint-imports` checks the layers between packages; this checks the modules within them."""

from graphlib import TopologicalSorter

import pytest


def test_no_module_is_part_of_an_import_cycle():
    graph = pytest.importorskip("grimp").build_graph("miotriage", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)  # raises CycleError otherwise
