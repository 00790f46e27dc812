import runpy
from pathlib import Path


def test_the_manual_lists_each_op_that_does_not_fuse():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "list_unfused.py"))
    page = tool["PAGE"].read_text(encoding="utf-8")
    assert page.endswith(tool["table"]()), "run: python tools/list_unfused.py"
