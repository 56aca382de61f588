"""`hrpm orders`: the next trading day's orders, from a trained run, the present holdings and the latest bars."""

import datetime
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hrpm_jax import config
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.portfolio import Allocator
from hrpm_jax.config import OrdersSettings, Settings
from hrpm_jax.data.account import Account, sentences
from hrpm_jax.data.bars.reader import read_bars
from hrpm_jax.data.holdings.reader import Holdings, read_holdings
from hrpm_jax.data.holdings.spelling import near_spelling
from hrpm_jax.data.sources import bar_settings, read_index, read_universe
from hrpm_jax.data.tables.selection import check_selection
from hrpm_jax.data.universe import Spells
from hrpm_jax.errors import DataError, SettingsError
from hrpm_jax.market.history import build_history
from hrpm_jax.report.console import say, show_table
from hrpm_jax.runs.rebalances import last_rebalance, write_orders
from hrpm_jax.workflows.inherit import with_latest_files
from hrpm_jax.workflows.latest_bars import LatestBars, latest_bars
from hrpm_jax.workflows.sizing import COSTS, order_table
from hrpm_jax.workflows.trading_strategy import memory_of, trading_strategy
from hrpm_jax.workflows.trained import allocator_stage

_SHOWN = {
    "symbol": "",
    "side": "",
    "lots": ",",
    "shares": ",",
    "price": ",.6g",
    "weight": ".2%",
    "target_weight": ".2%",
}
_SHOWN |= dict.fromkeys(COSTS, ",.2f") | {"note": ""}
_COARSE_LOT = 0.05
_FARTHEST_PRICE = 1.4
"""The most that a price in the holdings may differ from the last close, as a ratio."""


def orders(given: OrdersSettings, allocators: Mapping[str, Allocator] | None = None) -> pa.Table:
    """Print the orders and write them as CSV. Returns their rows, with what a trader should know in the metadata.

    Between rebalances there are no rows, and nothing is written. The strategy may be one of your `allocators`.
    """
    given, account = config.checked(given), Account()
    stage = allocator_stage(given.run)
    settings, out = _settings(given, stage), given.out or given.run
    bars = read_bars(given.bars, bar_settings(settings), account, some_stocks=given.data.splits is None)
    in_bars = bars["symbol"].unique().to_pylist()
    unused = tuple(f"unused={name}" for name in given.ignore)
    own = replace(given.data, keep=given.keep, columns=given.data.columns + unused)
    holdings = read_holdings(given.holdings, {*stage["symbols"], *in_bars}, given.cash, own, account)
    check_selection(given.data.keep + given.keep, account)
    spells, groups = read_universe(settings)
    symbols = _universe(given, stage, bars, holdings, spells)
    spells = spells and spells.spelled_as(sorted({*stage["symbols"], *in_bars}))
    latest = latest_bars(bars, symbols, read_index(settings), given, spells, groups)
    history = build_history(latest.dataset, settings, np.array(stage["extra_scales"]).reshape(2, -1), read_ticks=False)
    curves = CurveBroker.fitted(np.array(stage["cost_curves"]), jnp.float32(0.5))
    allocator, origin = trading_strategy(given, settings, stage, history, allocators or {})
    _check_history(latest, stage, settings.portfolio.window_days, getattr(allocator, "days_needed", allocator.lookback))
    memory, replayed = memory_of(allocator, latest, history, stage, settings.portfolio.period)

    if holdings.date and holdings.date < latest.dataset.dates[:-1][-2:][0]:
        raise DataError(
            f"{given.holdings}: is dated {holdings.date}, and the bars reach {latest.date}. Export it again, or if "
            "its dates are those of purchases, leave their column out with --ignore NAME"
        )
    shares, prices = _valued(holdings, latest)
    table, value = order_table(
        latest, history, allocator, memory, curves, np.array(list(shares.values())), holdings.cash, settings
    )
    last = given.last_rebalance or last_rebalance(given.run, out, given.strategy, latest.date, shares, prices)
    if (
        last
        and not given.rebalance
        and (left := _days_left(latest, np.datetime64(last), settings.portfolio.period)) > 0
    ):
        holding = (
            f"No orders: {given.strategy} was last rebalanced after {last}, and its holding period ends at the close "
            f"{left} trading day{'s' * (left > 1)} after {latest.date}. To trade now, add --rebalance."
        )
        say(holding)
        return table[:0].replace_schema_metadata({"notes": holding})

    for row in table.to_pylist():
        shares[row["symbol"]] += row["shares"] if row["side"] == "buy" else -row["shares"]
    path = write_orders(table, given.run, out, given.strategy, latest.date, shares)
    notes = [
        origin + replayed,
        *latest.notes,
        *holdings.notes,
        *_cautions(stage, latest, in_bars, holdings, settings.market.lot),
    ]
    if max(prices.values()) * settings.market.lot > _COARSE_LOT * value:
        dearest = max(prices, key=prices.__getitem__)
        notes.append(f"One lot of {dearest} is over {_COARSE_LOT:.0%} of the portfolio, so the targets may be missed.")
    title = f"Orders for {latest.trading_days.min()}, for a portfolio worth {value:,.2f} at the close of {latest.date}"
    rows = ([f"{row[name]:{form}}" for name, form in _SHOWN.items()] for row in table.to_pylist())
    show_table(title, list(_SHOWN), rows, prose=True)
    totals = ", ".join(f"{name.replace('_', ' ')} {table[name].to_numpy().sum():,.2f}" for name in COSTS)
    say("\n".join([f"Expected in all: {totals}.", *notes, f"Nothing was sent. The orders are in {path}"]))
    return table.replace_schema_metadata({"notes": "\n".join(notes)})


def _settings(given: OrdersSettings, stage: dict[str, Any]) -> Settings:
    """The run's, with what the user has changed."""
    settings = with_latest_files(stage, given, ("universe", "groups"))
    if given.strategy == "dueling_dqn" and settings.index and not given.index:
        raise SettingsError("dueling_dqn was trained with an index, so it needs the latest as --index")
    if given.groups and not (settings.portfolio.max_group_weight or settings.portfolio.group_caps):
        raise SettingsError("groups is given, but the run has no cap on any group")
    market = replace(settings.market, max_participation=given.max_participation or settings.market.max_participation)
    return replace(settings, market=market, index=given.index)


def _known(
    given: OrdersSettings, stage: dict[str, Any], bars: pa.Table, holdings: Holdings, spells: Spells | None
) -> list[str]:
    """The run's stocks. With a universe, its present members that have or had bars, and any past ones still held."""
    if spells is None:
        return stage["symbols"]
    priced, date = (
        {*stage["symbols"], *bars["symbol"].unique().to_pylist()},
        given.as_of or pc.max(bars["date"]).as_py(),
    )
    spells = spells.spelled_as(sorted(priced))
    if not (members := spells.on(np.datetime64(date)) & priced):
        raise DataError(f"{spells.source}: has no member with bars on {date}. A present member has a blank end")
    return sorted(members | {name for name in (*stage["symbols"], *spells.symbols) if holdings.shares.get(name)})


def _universe(
    given: OrdersSettings, stage: dict[str, Any], bars: pa.Table, holdings: Holdings, spells: Spells | None
) -> list[str]:
    """The known stocks, but for those that are excluded, worthless, or had ended in the run and not come back."""
    known, in_bars = _known(given, stage, bars, holdings, spells), set(bars["symbol"].unique().to_pylist())
    for name, allowed in (("halted", ever := [*known, *stage["symbols"]]), ("exclude", [*ever, *holdings.shares])):
        if strangers := sorted(set(getattr(given, name)) - set(allowed)):
            raise SettingsError(f"{name} names {strangers[0]}, which is not among the run's stocks")
    for name in sorted(set(holdings.shares) - {*known, *in_bars, *given.exclude}):
        if holdings.shares[name] and (near := near_spelling(name, known)):
            raise DataError(
                f"{given.holdings}: {name!r} is a near spelling of the run's {near}. Spell it so, or if it is another "
                f"security, say so with --exclude '{name}'"
            )
    worthless = bars.filter(pc.equal(bars["close"], 0))["symbol"].to_pylist()
    recent = pc.greater(bars["date"], pc.max(bars["date"]).as_py() - datetime.timedelta(7))
    trading = bars.filter(pc.and_(recent, pc.greater(bars["volume"], 0)))["symbol"].to_pylist()
    ended = set(stage.get("ended", ())) - {*trading, *given.halted}
    if not (symbols := sorted(set(known) - {*given.exclude, *ended, *worthless})):
        raise SettingsError("none of the run's stocks is left to trade")
    if unpriced := [symbol for symbol in symbols if holdings.shares.get(symbol) and symbol not in in_bars]:
        raise DataError(
            f"{', '.join(unpriced)}: held, but not in the bars, so the portfolio cannot be valued. Give their bars, "
            f"or leave them outside it with --exclude {' '.join(unpriced)}"
        )
    return symbols


def _check_history(latest: LatestBars, stage: dict[str, Any], least: int, needed: int) -> None:
    """Each of the run's stocks needs the `least` days, and `needed` unless its bars go back as far as the run's did."""
    dataset = latest.dataset
    days, firsts = np.isfinite(dataset.prices[:-1, :, 3]).sum(axis=0), dataset.dates[dataset.has_bar.argmax(axis=0)]
    began = dict(zip(stage["symbols"], stage.get("first_bars", [""] * len(stage["symbols"])), strict=True))
    short = [
        symbol
        for symbol, count, first, member in zip(dataset.symbols, days, firsts, dataset.member[-2], strict=True)
        if member and symbol in began and (count < least or (count < needed and str(first) > began[symbol]))
    ][:20]
    if short:
        raise DataError(
            f"{', '.join(short)}: the strategy needs {max(least, needed)} days of bars up to {latest.date}. Give more, "
            f"or leave them out with --exclude {' '.join(short)}"
        )


def _valued(holdings: Holdings, latest: LatestBars) -> tuple[dict[str, float], dict[str, float]]:
    """Each stock's shares and price. Holdings are from before a coming split, unless their own price is after it."""
    shares, prices = {}, dict(zip(latest.dataset.symbols, latest.dataset.prices[-2, :, 3].tolist(), strict=True))
    for symbol, price in prices.items():
        split, own = latest.splits.get(symbol, 1.0), holdings.prices.get(symbol, np.nan)
        if own > 0 and abs(np.log(own / price)) < abs(np.log(own / price / split)):
            split = 1.0
        if own > 0 and abs(np.log(own / price / split)) > np.log(_FARTHEST_PRICE):
            raise DataError(
                f"{symbol}: the holdings price it at {own:,.6g}, and the bars at {price * split:,.6g} on "
                f"{latest.date}. One is from before a split, or in another unit. If the holdings' column is a cost, "
                "leave it out with --ignore NAME"
            )
        shares[symbol] = holdings.shares.get(symbol, 0.0) * split
    return shares, prices


def _days_left(latest: LatestBars, last: np.datetime64, period: int) -> int:
    """Trading days until the next decision."""
    dates = latest.dataset.dates[:-1]
    if last > dates[-1]:
        raise SettingsError(f"last_rebalance = {last} is after the last bar, of {dates[-1]}")
    return period - int((dates > last).sum()) if last >= dates[0] else 0


def _cautions(
    stage: dict[str, Any], latest: LatestBars, in_bars: list[str], holdings: Holdings, lot: float
) -> Iterator[str]:
    traded, held = set(latest.dataset.symbols), {symbol for symbol, shares in holdings.shares.items() if shares}
    closed = latest.spells is None  # if not, the universe says which stocks there are
    members = latest.spells.on(np.datetime64(latest.date)) if latest.spells else set()
    named = {
        "Held outside the portfolio, and left as they are": held - traded,
        "In the run, but excluded or at an end, so not traded": set(stage["symbols"]) - traded - held
        if closed
        else set(),
        "Members with no bars, or excluded, so not bought": members - traded - held,
        "No longer members, so sold": held & set(np.array(latest.dataset.symbols)[~latest.dataset.member[-2]].tolist()),
        "In the bars but unknown to the run, so not traded": set(in_bars) - set(stage["symbols"]) - held
        if closed
        else set(),
        "With an odd lot, which is left out of the portfolio": {
            symbol for symbol in held & traded if round(holdings.shares[symbol] / lot, 6) % 1
        },
    }
    yield from (f"{what}: {', '.join(sorted(own))}." for what, own in named.items() if own)
    yield from sentences({symbol: own for symbol, own in latest.dataset.notes.items() if symbol in traded})
    if not (stage["settings"]["bars"] or stage["settings"]["books"]):
        yield "The run was trained on the built-in market, whose prices are generated."
