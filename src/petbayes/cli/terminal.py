"""What the commands print."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from petbayes.core.outputs import Outputs


def print_summary(result: "Outputs", out: Path) -> None:
    """Say what needs attention, and where the result is."""
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for warning in result.record.warnings:
        console.print(f"Warning: {warning}", style="yellow")
    console.print(f"Wrote {out}")
