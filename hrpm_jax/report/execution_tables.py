"""The executors' results: over all sizes, by size, stock and horizon, and their risk and messages."""

from collections.abc import Callable, Sequence

import numpy as np

from hrpm_jax.config import DataSettings, Settings
from hrpm_jax.execution.env import OTHER_MARKOUT_SECONDS
from hrpm_jax.market.history import MARKOUT_SECONDS, steps_in
from hrpm_jax.report.execution_verdict import Comparison, sign_of
from hrpm_jax.report.parts import Folded, Part
from hrpm_jax.report.scores import MARKOUT, SHORTFALL, Scores
from hrpm_jax.report.tables import Table, counted, difference, duration, percent

_STOCKS_AT_EACH_END = 10
_COSTS = ["markout", "saving", "shortfall", "saving"]


def horizons(step_seconds: int) -> dict[str, str]:
    """Each markout's column, and the horizon that whole steps give it."""
    settings, (short, long) = Settings(data=DataSettings(step_seconds=step_seconds)), OTHER_MARKOUT_SECONDS
    asked = {"markout_30s_bps": short, MARKOUT: MARKOUT_SECONDS, "markout_30min_bps": long}
    given = {column: duration(steps_in(seconds, settings) * step_seconds) for column, seconds in asked.items()}
    return given | {"markout_close_bps": "the close"}


def _title(comparison: Comparison, subject: str, *sentences: str) -> str:
    days = counted(comparison.scores.days, f"{comparison.days} day")
    return " ".join([f"{subject} on {days}; {comparison.books}.", *sentences])


def _costs(scores: Scores, executor: str, rule: str) -> list[str]:
    cells = []
    for column in (MARKOUT, SHORTFALL):
        saving = "" if executor == rule else difference(scores.saving(executor, rule, column))
        cells += [f"{scores.mean(executor, column):z.2f}", saving]
    return cells


def _deviation(scores: Scores, executor: str) -> str:
    return "-" if np.isnan(deviation := scores.deviation(executor)) else f"{deviation:.1f}"


def summary_table(comparison: Comparison) -> Table:
    scores, rule = comparison.scores, comparison.rule
    title = _title(
        comparison,
        "Cost in bp over all sizes",
        f"A saving is against {rule}, and positive is better. SD is the standard deviation of one order's shortfall.",
    )
    rows = [[name, *_costs(scores, name, rule), _deviation(scores, name)] for name in scores.executors]
    return Table(title, ["executor", *_COSTS, "SD"], rows)


def sizes_table(comparison: Comparison) -> Table:
    scores, rule = comparison.scores, comparison.rule
    rows = [
        [name, percent(size), *_costs(own, name, rule)]
        + [f"{own.mean(name, column):.0%}" for column in ("passive_share", "fill_rate")]
        for size, own in scores.by("size_adv").items()
        for name in scores.executors
    ]
    title = _title(
        comparison,
        "Cost in bp for each size",
        f"Sizes are shares of daily volume, and a saving is against {rule}.",
        comparison.intervals,
    )
    return Table(title, ["executor", "size", *_COSTS, "filled resting", "filled"], rows)


def stock_parts(comparison: Comparison) -> list[Part]:
    """A row for each stock, from the network's best to its worst. Of many, those in the middle are folded away."""
    scores, _, _, network, rule = comparison
    stocks = scores.of_executors(network, rule).by("symbol")
    savings = {symbol: own.saving(network, rule) for symbol, own in stocks.items()}
    rows = []
    for symbol in sorted(stocks, key=lambda symbol: -savings[symbol].mean):
        own, real = stocks[symbol], stocks[symbol].real.mean()
        books = {0: "simulated", 1: "real"}.get(real, f"{1 - real:.1%} simulated")
        rows.append([symbol, str(own.days), books, f"{own.mean(rule, MARKOUT):z.2f}", *_costs(own, network, rule)])
    signs = [sign_of(saving) for saving in savings.values()]
    count = (
        f"In markout, {network} cost less than {rule} on {sum(own.mean > 0 for own in savings.values())} of "
        f"{counted(len(stocks), 'stock')}. The interval favours it on {signs.count(1)}, and {rule} on "
        f"{signs.count(-1)}. With no real difference, about one stock in forty would fall on each side."
    )
    header = ["stock", "days", "books", f"{rule} markout", f"{network} markout", "saving", f"{network} shortfall"]
    title = _title(comparison, "Each stock's cost in bp, over all sizes,", f"A saving is against {rule}.")
    table = Table(title, [*header, "saving"], rows)
    if len(rows) <= 3 * _STOCKS_AT_EACH_END:
        return [count, table]
    ends = [*rows[:_STOCKS_AT_EACH_END], ["…"] + [""] * len(header), *rows[-_STOCKS_AT_EACH_END:]]
    shown = f"{title} These are the network's best and worst {_STOCKS_AT_EACH_END}."
    return [count, Table(shown, table.header, ends), Folded(f"All {len(rows):,} stocks", table)]


def horizons_part(comparison: Comparison, step_seconds: int) -> Part:
    scores, _, _, network, rule = comparison
    labels = horizons(step_seconds)
    if not all(map(scores.has, labels)):
        return f"This run recorded the markout only at {labels[MARKOUT]}."
    columns = {label: column for column, label in labels.items()}  # long steps can make two horizons the same
    rows = [[name, *(f"{scores.mean(name, column):z.2f}" for column in columns.values())] for name in scores.executors]
    savings = [difference(scores.saving(network, rule, column)) for column in columns.values()]
    title = _title(
        comparison,
        "Markout in bp at each horizon, over all sizes,",
        "A cost that grows with the horizon means that prices went on moving against the fills.",
        f"A horizon is a whole number of steps of {duration(step_seconds)}, and ends at the day's last book.",
        "Over buys and sales that fill in full, the mean at the close is the mean shortfall.",
    )
    return Table(title, ["executor", *columns], [[f"{network}'s saving on {rule}", *savings], *rows])


def _by_size(scores: Scores, measures: Sequence[tuple[str, Callable[[Scores, str], str]]]) -> tuple[list, list]:
    """The header and rows of a table with a row for each executor, and a column for each measure and size."""
    sizes = scores.by("size_adv")
    header = [f"{label} at {percent(size)}" for label, _ in measures for size in sizes]
    rows = [[name, *(cell(own, name) for _, cell in measures for own in sizes.values())] for name in scores.executors]
    return ["executor", *header], rows


def risk_table(comparison: Comparison) -> Table:
    def tail(scores: Scores, executor: str) -> str:
        return f"{np.quantile(scores.results[executor][SHORTFALL], 0.95):z.1f}"

    title = _title(
        comparison,
        "The spread of single orders' shortfall in bp, for each size,",
        "SD is the standard deviation, and one order in twenty cost more than the 95th percentile. Both include the "
        "market's own moves, which cancel in a mean over buys and sales.",
    )
    return Table(title, *_by_size(comparison.scores, [("SD", _deviation), ("95th", tail)]))


def messages_part(comparison: Comparison) -> Part:
    if not all(map(comparison.scores.has, ("messages", "orders", "fills"))):
        return "This run did not count messages."
    measures: list[tuple[str, Callable[[Scores, str], str]]] = [
        ("messages", lambda scores, name: f"{scores.mean(name, 'messages'):,.0f}"),
        ("messages a fill", lambda scores, name: f"{scores.per_fill(name, 'messages'):.1f}"),
        ("orders a fill", lambda scores, name: f"{scores.per_fill(name, 'orders'):.1f}"),
    ]
    title = _title(
        comparison,
        "Messages for a parent order of each size",
        "They are new orders, cancels and cuts in size. Orders are the new ones alone.",
    )
    return Table(title, *_by_size(comparison.scores, measures))
