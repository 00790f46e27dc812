"""Draw the chart of docs/benchmarks.md from the races' results.

    python race.py --json > race.json        # likewise field.py and held_out.py
    python chart.py race.json field.json held_out.json --output ../docs/images/benchmarks.svg

Each file is a group of rows, under the file's name. A row has a bar for each pair of `PAIRS` in
which both contenders gave a time. The picture has a background of its own, so that it reads the
same on a light page and on a dark one.
"""

import argparse
import json
import statistics
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

PAIRS = {
    "pb.jit(pure=True) over jax.jit": ("pullback-pure", "jax"),
    "Eager pullback over eager PyTorch": ("pullback", "torch"),
}
FASTER, SLOWER = "#0072b2", "#d55e00"  # told apart by colour-blind readers too
MEAN = "geometric mean"


def ratios(table, ours, peer):
    """Give our time over the peer's by workload, and their mean if none is missing."""
    found = {
        workload: row[ours]["step"] / row[peer]["step"]
        for workload, row in table.items()
        if "step" in row.get(ours, {}) and "step" in row.get(peer, {})
    }
    if len(found) == len(table):
        found[MEAN] = statistics.geometric_mean(found.values())
    return found


def draw_bars(axes, names, found):
    for y, name in enumerate(names):
        if (ratio := found.get(name)) is None:
            axes.annotate("not measured", (1, y), (4, 0), textcoords="offset points", va="center")
            continue
        bar = axes.barh(y, ratio - 1, 0.7, left=1, color=FASTER if ratio <= 1 else SLOWER)
        label = f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}"
        axes.bar_label(bar, [label], padding=3, weight="bold" if name == MEAN else "normal")
    axes.axvline(1, color="0.2", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.spines[["left", "right", "top"]].set_visible(False)


def chart(tables):
    heights = [len(table) + 1 for table in tables.values()]
    figure = Figure(figsize=(8, 1 + 0.22 * sum(heights)), layout="constrained")
    grid = figure.subplots(
        len(tables), len(PAIRS), sharex=True, sharey="row", squeeze=False, height_ratios=heights
    )
    drawn = [1]
    for row, (group, table) in zip(grid, tables.items(), strict=True):
        row[0].set_ylabel(group, weight="bold")
        for axes, pair in zip(row, PAIRS.values(), strict=True):
            found = ratios(table, *pair)
            draw_bars(axes, [*table, MEAN], found)
            drawn += found.values()
    for axes, title in zip(grid[0], PAIRS, strict=True):
        axes.set_title(title)
    axes.set(xscale="log", xlim=(min(drawn) / 3, max(drawn) * 3))
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}")
    figure.align_ylabels()
    figure.supxlabel("Time of a step, as a ratio. Left of 1, pullback is faster.", size="medium")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", nargs="+", type=Path, help="what a race printed with --json")
    parser.add_argument("--output", default="benchmarks.svg")
    args = parser.parse_args()
    tables = {path.stem: json.loads(path.read_bytes()) for path in args.results}
    # With a fixed salt and no date, the same results give the same file.
    with mpl.rc_context({"font.size": 9, "svg.hashsalt": "pullback", "text.parse_math": False}):
        chart(tables).savefig(args.output, metadata={"Date": None})
