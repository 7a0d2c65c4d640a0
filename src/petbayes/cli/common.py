"""The options that every command takes."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Group, Parameter

FLAG = Parameter(negative="")
SEVERAL = Parameter(consume_multiple=True, negative="")


@Parameter(name="*", group=Group("Common options", sort_key=100))
@dataclass(frozen=True)
class Common:
    """Options that every command takes.

    Parameters
    ----------
    threads
        Threads to use; by default one per core. The result does not depend on it.
    overwrite
        Replace an earlier result.
    report
        Write report.html.
    """

    threads: int | None = None
    overwrite: Annotated[bool, FLAG] = False
    report: bool = True


DEFAULTS = Common()
