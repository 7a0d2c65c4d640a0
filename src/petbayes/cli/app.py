"""The `petbayes` command."""

import errno
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

from cyclopts import App, CycloptsError

from petbayes.cli.terminal import ProgressDisplay, Screen, print_error
from petbayes.core.errors import InputError
from petbayes.core.progress import shown_on

# Each is the function of that name in the module of that name beside this one.
COMMANDS: dict[str, str] = {
    "compare": "Compare results: difference maps, Bland–Altman plots and agreement.",
    "fit": "Regional curves or a 4D image to V_T, BP_ND or Ki.",
    "bids": "A BIDS study: fit every scan, then test-retest, occupancy and contrasts.",
    "recon": "A sinogram to an image, with its posterior uncertainty.",
    "simulate": "Simulate a scan whose truth is known.",
    "project": "Project an image to a sinogram.",
    "histogram": "Sort list-mode events into sinograms.",
}

_INTERRUPTED = 128 + signal.SIGINT
_STOPPED = "Stopped. No partial result was kept."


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
    """Run one command.

    The exit status is 0 when done, 2 for bad input, 130 after Ctrl-C and 1 for anything else.
    """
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
    except KeyboardInterrupt:
        print_error(_STOPPED)
        return _INTERRUPTED


def run() -> NoReturn:
    """`main` as a process of its own, which a signal stops at once and cleanly."""
    gc.set_threshold(200_000)  # searching the imports for cycles takes a tenth of a short job
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signals = _catch_signals()
    try:
        status = main()
    except Exception:
        if not signals:  # else it is the interrupt, as a compiler or an import has wrapped it
            raise
        print_error(_STOPPED)
    if signals:
        os._exit(128 + signals[0])  # a plain exit would wait for the kernels still running
    gc.freeze()
    sys.exit(status)


def _catch_signals() -> list[int]:
    """Treat a request to terminate as Ctrl-C. The list holds the signals as they come."""
    signals: list[int] = []

    def interrupt(number: int, _: Any) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    def interrupt_again(lost: Any) -> None:
        """Python drops what is raised inside a finaliser or a callback of the compiler's."""
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, signal.raise_signal, [signal.SIGTERM]).start()
        else:
            sys.__unraisablehook__(lost)

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, interrupt)
    sys.unraisablehook = interrupt_again
    return signals
