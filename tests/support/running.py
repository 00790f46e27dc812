"""Running code in another process or another thread."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor


def python(*arguments, check=True, cwd=None, **variables):
    """Run this Python, with more environment variables. Give the `CompletedProcess`."""
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=600,  # against a deadlock, and far beyond what a busy machine needs
    )
    assert not (check and done.returncode), f"{done.stdout}{done.stderr}[{done.returncode}]"
    return done


def in_a_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()
