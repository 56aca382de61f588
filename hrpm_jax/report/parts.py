"""What a page is made of. `page.html` tells the parts apart by their fields."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from hrpm_jax.report.tables import Table


class Headline(NamedTuple):
    headline: str
    tone: str
    """`good`, `bad` or `unsure`, which sets its colour."""


class Plot(NamedTuple):
    title: str
    figure: Figure


class Notice(NamedTuple):
    notice: str


class Points(NamedTuple):
    points: Sequence[str]


class Folded(NamedTuple):
    """A long table, which is shown when its summary is clicked."""

    summary: str
    table: Table


Part = str | Headline | Notice | Points | Plot | Table | Folded


class Section(NamedTuple):
    title: str
    parts: Sequence[Part]
