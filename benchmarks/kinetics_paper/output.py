"""Tables to the terminal, and figures to benchmarks/output."""

from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

FOLDER = Path(__file__).parents[1] / "output" / "kinetics-paper"


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for cells in (header, ["---"] + ["--:"] * (len(header) - 1), *rows):
        print("| " + " | ".join(cells) + " |", flush=True)


def new_figure(rows, columns, width=9.0, height=2.4, **options):
    figure = Figure(figsize=(width, rows * height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def save(figure, name):
    """As a PNG with a palette, which is a third of the size."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    figure.savefig(path := FOLDER / f"{name}.png", dpi=90)
    with Image.open(path) as picture:
        small = picture.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    small.save(path, optimize=True)
