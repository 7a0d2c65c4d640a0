"""The `petbayes` command."""

import errno
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from petbayes.cli.terminal import ProgressDisplay, Screen, print_error
from petbayes.core.errors import InputError
from petbayes.core.progress import shown_on

# Each is the function of that name in the module of that name beside this one.
COMMANDS: dict[str, str] = {
    "demo": "Run the main jobs on simulated scans, and show their errors.",
    "fit": "Regional curves or a 4D image to V_T, BP_ND or Ki.",
    "bids": "A BIDS study: fit every scan, then test-retest, occupancy and contrasts.",
    "recon": "A sinogram to an image, with its posterior uncertainty.",
    "dynamic": "Dynamic sinograms to kinetic maps, with the uncertainty carried through.",
    "compare": "Compare results: difference maps, Bland–Altman plots and agreement.",
    "simulate": "Simulate a scan whose truth is known.",
    "project": "Project an image to a sinogram.",
    "histogram": "Sort list-mode events into sinograms.",
}


def build_app(arguments: Sequence[str]) -> App:
    """The parser. A command's module loads only when the command is named."""
    screen = Screen()
    app = App(
        name="petbayes",
        help="PET from counts to physiology, with an uncertainty on every number.",
        help_format="markdown" if screen.is_terminal else "plaintext",
        help_formatter="default" if screen.is_terminal else "plain",
        console=screen,
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for name, summary in COMMANDS.items():
        # A summary spares the list of commands their imports, but would hide the docstring.
        text = None if name in arguments else summary
        app.command(f"petbayes.cli.{name}:{name}", name=name, help=text)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. The exit status is 0 when done, 2 for bad input and 1 for anything else."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with shown_on(ProgressDisplay()):
            return build_app(arguments)(arguments, print_error=False, exit_on_error=False) or 0
    except CycloptsError as error:
        usage = " ".join(["petbayes", *(error.command_chain or ()), "--help"])
        print_error(f"Error: {' '.join(str(error).split())} See {usage}")
        return 2
    except InputError as error:
        print_error(f"Error: {error}")
        return 2
    except OSError as error:
        source = f"{error.filename}: " if error.filename else ""
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = " Free some space, or choose another --out." if is_full else ""
        print_error(f"Error: {source}{error.strerror or error}.{remedy}")
        return 1
    except MemoryError:
        print_error("Error: Out of memory. Use fewer --threads, or a machine with more.")
        return 1
