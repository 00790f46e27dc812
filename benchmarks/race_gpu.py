"""Race the workloads against PyTorch eager on a GPU.

    python race_gpu.py [--device cuda] [workload ...]

Each result is checked against torch's, and each step waits for the device. Exits with status 1
if a contender failed or disagreed.
"""

import argparse
import sys
import time
from functools import partial

import torch
from race import CONTENDERS, check, timed
from workloads import WORKLOADS

import pullback as pb

NAMES = ("torch", "pullback", "pullback-jit", "pullback-pure")
TURN = 0.5  # seconds of steps for each contender, and never fewer than five steps


def measure(name, workload, device):
    """Give the fastest step in seconds, and the results of the first and last steps."""
    xp, grad, asarray, make_step = CONTENDERS[name]()
    loss, params, data = WORKLOADS[workload](xp, grad)
    params, data = ([asarray(a, device=device) for a in arrays] for arrays in (params, data))
    step = partial(make_step(loss), params, *data)

    def on_host():
        value, gradients = step()
        return [x.to("cpu").numpy() for x in (value, *gradients)]

    def finished():
        step()
        if device != "cpu":
            torch.cuda.synchronize(device)  # the whole device, and so CuPy's work too

    first = on_host()
    times, end = [], time.perf_counter() + TURN
    while len(times) < 5 or time.perf_counter() < end:
        times.append(timed(finished)[0])
    return min(times), first, on_host()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    pb.set_default_device(options.device)
    device, failed = str(pb.default_device()), False
    print(f"{'ms a step':<12}", *(f"{name:>20}" for name in NAMES))
    for workload in options.workloads or WORKLOADS:
        baseline, reference, _ = measure("torch", workload, device)
        cells = [f"{baseline * 1e3:.3f}"]
        for name in NAMES[1:]:
            try:
                seconds, first, last = measure(name, workload, device)
                check(first, reference)
                check(last, reference)
                cells.append(f"{seconds * 1e3:.3f} ({seconds / baseline:.2f}x)")
            except Exception as error:
                print(f"{name} on {workload}: {error!r}", file=sys.stderr)
                cells.append("failed")
                failed = True
        print(f"{workload:<12}", *(f"{cell:>20}" for cell in cells))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
