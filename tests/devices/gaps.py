"""The special functions that CuPy lacks, as docs/gpu.md lists them.

As a plugin (`pytest -p devices.gaps`), it skips the tests that meet one.
"""

import re

import pytest

MISSING = "dawsn erfi hyp1f1 hyp2f1 ellipe iv ive jv kv kve yv"
REAL_ONLY = "erf erfcx"


def is_missing_from_cupy(error):
    absent = re.search(r"'cupy' has no kernel for special\.(\w+)", str(error))
    complex_input = re.search(r"(\w+) takes no complex values on a GPU", str(error))
    if "zeta needs q on a GPU" in str(error):
        return True
    if absent:
        return absent[1] in MISSING.split()
    return bool(complex_input) and complex_input[1] in REAL_ONLY.split()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except (AssertionError, RuntimeError, TypeError) as error:
        if is_missing_from_cupy(error):
            pytest.skip(str(error))
        raise
