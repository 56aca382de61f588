"""Progress and tables in the terminal. Text from users' files is never read as markup."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.table import Table

from hrpm_jax import hosts


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, quiet=not hosts.is_writer())
    if not console.is_terminal:
        console.width = 160
    return console


def say(text: str) -> None:
    _console().print(text, soft_wrap=True)


@contextmanager
def progress_bar(label: str, total: int, done: int = 0) -> Iterator[Callable[[float], None]]:
    """A bar on standard error, and the function that advances it. A log gets a line at each end instead."""
    console, began = _console(stderr=True), time.perf_counter()
    if not console.is_terminal:
        console.print(f"{label}...")
        yield lambda amount: None
        console.print(f"{label}: done in {time.perf_counter() - began:.1f} s")
        return
    with Progress(*Progress.get_default_columns()[:3], TimeElapsedColumn(), console=console) as bar:
        task = bar.add_task(label, total=total, completed=done)
        yield lambda amount: bar.advance(task, amount)


def show_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], prose: bool = False, width: int | None = None
) -> None:
    """With `prose`, the last column is words and not figures. Cells are folded to keep within a `width`."""
    lines = box.SIMPLE_HEAD if _console().is_terminal else None
    table = Table(box=lines, pad_edge=False, collapse_padding=bool(lines))
    for place, name in enumerate(header):
        table.add_column(name, justify="right" if 0 < place < len(header) - prose else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    say(f"\n{title}")
    _console().print(table, width=width)
