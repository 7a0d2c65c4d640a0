"""The command line of a benchmark that has several parts, each run on the same seeds."""

import argparse

import numpy as np


def run_parts(parts, first_seed, scans=5):
    """`parts` maps each name to a function of the seeds, which prints a table."""
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--scans", type=int, default=scans)
    parser.add_argument("--first-seed", type=int, default=first_seed)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](range(arguments.first_seed, arguments.first_seed + arguments.scans))
        print()


def print_head(*titles):
    """Start a Markdown table."""
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells):
    """Fractions get two decimals."""
    texts = (
        f"{cell:.2f}" if isinstance(cell, float | np.floating) else str(cell) for cell in cells
    )
    print("| " + " | ".join(texts) + " |", flush=True)


def out_of(flags):
    """Such as 4/5."""
    return f"{sum(map(bool, flags))}/{len(flags)}"
