"""The tuned rules of `rules.parquet`, in a trader's words. `execution.baselines` defines their parameters."""

from collections import defaultdict
from collections.abc import Callable

import pyarrow as pa

from hrpm_jax.execution.baselines import NEVER
from hrpm_jax.report.tables import Table, counted, percent

_PRICES: dict[float, str] = {
    -3: "the third level",
    -2: "the second level",
    -1: "the touch",
    0: "a tick inside the touch",
}
_TITLES = {
    "pegged": "pegged leaves its order in the queue, and tops it up once half has filled. Its side's share is of the "
    "size at the best bid and ask together. A tick is large if it is at least one step's volatility.",
    "passive": "passive follows the touch, and sends what falls too far behind the schedule to market.",
    "submit_and_leave": "submit_and_leave keeps one limit price, which is set at the start.",
    "vwap": "vwap sends market orders.",
}


def _offset(value: float) -> str:
    if value == 0:
        return "the starting touch"
    way = "more aggressive" if value > 0 else "more passive"
    return f"{abs(value):g} times a step's volatility {way} than the starting touch"


_PARAMETERS: dict[str, tuple[str, Callable[[float], str]]] = {
    "position": ("rests at", lambda value: _PRICES.get(value, f"position {value:g}")),
    "multiple": ("shows", lambda value: f"{counted(value, 'step')} of its schedule"),
    "patience": ("follows the price", lambda value: f"when over {counted(value, 'tick')} away" if value else "at once"),
    "cancel_at": (
        "cancels",
        lambda value: "never" if value >= NEVER else f"while its side's share is under {(1 - value) / 2:.0%}",
    ),
    "cross_at": (
        "crosses early",
        lambda value: "never" if value >= NEVER else f"while its side's share is over {(1 + value) / 2:.0%}",
    ),
    "lag": ("may fall behind by", lambda value: f"{value:.0%} of the band"),
    "offset": ("limit price", _offset),
    "blend": ("pace", lambda value: f"{value:.0%} by the volume profile, {1 - value:.0%} even"),
}
"""Each parameter's heading, and its value in words."""


def rule_tables(rules: pa.Table) -> list[Table]:
    """One for each rule, with a row for each size, and for each tick regime where they differ."""
    tuned: dict = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for row in rules.to_pylist():
        tuned[row["rule"]][row["size_adv"]][row["ticks"]][row["parameter"]] = row["value"]
    return [_rule_table(rule, sizes) for rule, sizes in tuned.items()]


def _rule_table(rule: str, sizes: dict[float, dict[str, dict[str, float]]]) -> Table:
    choices = []
    for size, regimes in sizes.items():
        same = "small" in regimes and regimes["small"] == regimes.get("large")
        choices += [(size, *regime) for regime in ({"all": regimes["small"]} if same else regimes).items()]
    columns = {name: _PARAMETERS.get(name, (name, "{:g}".format)) for *_, values in choices for name in values}
    rows = [
        [percent(size), ticks, *(words(values[name]) for name, (_, words) in columns.items())]
        for size, ticks, values in choices
    ]
    return Table(_TITLES.get(rule, rule), ["size", "ticks", *(heading for heading, _ in columns.values())], rows)
