"""Run the examples that plot, and save small copies of their plots for docs/examples.md.

python tools/draw_gallery.py [NAME ...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[1]
BY_POSITION = [
    "coating",
    "gaussian_process",
    "heat_conductivity",
    "hierarchical_model",
    "lotka_volterra",
    "poisson_inverse",
    "state_space",
    "wave_inversion",
]
BY_OPTION = ["beam", "maml", "per_sample_clipping"]
COLOURS = 128  # a palette makes the files a third of the size


def draw(name: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        plot = Path(folder) / "plot.png"
        option = ["--plot"] if name in BY_OPTION else []
        subprocess.run(
            [sys.executable, ROOT / "examples" / f"{name}.py", *option, plot], check=True
        )
        with Image.open(plot) as image:
            small = image.convert("RGB").quantize(COLOURS, Image.Quantize.MAXCOVERAGE)
    small.save(ROOT / "docs" / "images" / f"{name}.png", optimize=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or BY_POSITION + BY_OPTION:
        draw(name)
