import importlib
import sys
import textwrap

import pytest

from pullback._api.adopted import ever_adopted


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Write a package that has never heard of pullback, and import it. Keywords are submodules."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def write(source="", /, name="unedited", **submodules):
        (folder := tmp_path / name).mkdir()
        for file, text in {"__init__": source, **submodules}.items():
            (folder / f"{file}.py").write_text(textwrap.dedent(text))
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    yield write
    for module in [module for module in sys.modules if module.partition(".")[0] in names]:
        del sys.modules[module]
        ever_adopted.discard(module)
