"""One line on a terminal that says what a long job is doing. It is silent unless a command asks for it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

_SHOWN: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def shown() -> Iterator[None]:
    console, columns = Console(stderr=True), (TextColumn("{task.description}", markup=False), BarColumn())
    with Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        bar.add_task("Working", total=None)
        token = _SHOWN.set(bar)
        try:
            yield
        finally:
            _SHOWN.reset(token)


def tracked[T](items: Sequence[T], doing: str) -> Iterator[T]:
    """The items, with a bar that fills as they are taken."""
    if (bar := _SHOWN.get()) is None:
        yield from items
        return
    for done, item in enumerate(items):
        bar.update(bar.task_ids[0], description=doing, total=len(items), completed=done)
        yield item
