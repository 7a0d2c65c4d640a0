"""Progress of long work. Computations report it here; the caller decides whether it is shown."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def task(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Open a piece of work of `total` steps. Any thread may call the result with steps done."""
    display = _display.get()
    return display(description, total) if display else nullcontext(lambda _: None)


def notice(text: str) -> None:
    """Say one line about work that has no steps to count."""
    with task(text, 0):
        pass


@contextmanager
def shown_on(display: Display | None) -> Iterator[None]:
    """Send the tasks opened in this block to `display`, or nowhere."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
