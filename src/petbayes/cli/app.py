"""The `petbayes` command."""

import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from petbayes.core.errors import InputError

# Each is the function of that name in the module of that name beside this one.
COMMANDS: dict[str, str] = {}


def build_app() -> App:
    """The parser. A command's module loads only when the command is named."""
    app = App(
        name="petbayes",
        help="PET from counts to physiology, with an uncertainty on every number.",
        result_action="return_value",
    )
    for name, summary in COMMANDS.items():
        app.command(f"petbayes.cli.{name}:{name}", name=name, help=summary)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. The exit status is 0 when done, 2 for bad input and 1 for anything else."""
    try:
        return build_app()(arguments, exit_on_error=False) or 0
    except CycloptsError:
        return 2
    except InputError as error:
        sys.stderr.write(f"Error: {error}\n")
        return 2
