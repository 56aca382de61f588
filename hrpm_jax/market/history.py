"""A dataset on the device: every stock's bars, and its tape for any day, real or simulated."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Int, PRNGKeyArray

from hrpm_jax.config import Settings
from hrpm_jax.data.dataset import TRAILING_DAYS, Dataset
from hrpm_jax.errors import SettingsError
from hrpm_jax.market import recorded
from hrpm_jax.market.bars import Bars, build_bars
from hrpm_jax.market.rules import Rules
from hrpm_jax.market.simulate import DEFAULT_LIQUIDITY, Liquidity, simulate_books, within_limits
from hrpm_jax.market.tape import Tape
from hrpm_jax.market.wide import Wide

MARKOUT_SECONDS = 300
_LEAST_LEVELS = 5


@struct.dataclass
class History:
    bars: Bars
    rules: Rules
    liquidity: Liquidity
    recorded: Tape | None
    """The real tapes, stacked."""
    recorded_index: Int[Array, "day stock"]
    simulates: bool = struct.field(pytree_node=False)
    """Whether any tradable day lacks a real tape. If none does, the simulator is not compiled."""
    steps: int = struct.field(pytree_node=False)
    levels: int = struct.field(pytree_node=False)

    def tape(self, key: PRNGKeyArray, day: Int[Array, ""], stock: Int[Array, ""]) -> Tape:
        """The day's real tape, or else the simulated one that `key` draws."""
        if self.recorded is None:
            return self._simulated(key, day, stock)
        index = self.recorded_index[day, stock]
        real = jax.tree.map(lambda field: field[jnp.maximum(index, 0)], self.recorded)
        if not self.simulates:
            return real
        return jax.tree.map(lambda a, b: jnp.where(index >= 0, a, b), real, self._simulated(key, day, stock))

    def _simulated(self, key: PRNGKeyArray, day: Array, stock: Array) -> Tape:
        bar = jax.tree.map(lambda field: field[day, stock] if field.ndim > 1 else field, self.bars)
        books = simulate_books(
            jax.random.fold_in(jax.random.fold_in(key, day), stock),
            jnp.log(bar.close.high / bar.open.high),
            bar.volatility,
            bar.usual_volume,
            bar.usual_volume * bar.open.high,
            jax.tree.map(lambda field: field[stock], self.liquidity),
            self.steps,
            self.levels,
        )
        books = within_limits(books, bar.limits / bar.open.high, bar.locked)
        step_volume, step_volatility = bar.usual_volume / self.steps, bar.volatility / self.steps**0.5
        first, last, flat = jnp.int32(0), jnp.int32(self.steps), jnp.linspace(0, 1, self.steps + 1)
        return Tape(books, first, last, bar.open, step_volume, step_volatility, flat, stock, jnp.bool_(False))


def steps_in(seconds: float, settings: Settings) -> int:
    """The nearest whole number of steps, and at least one."""
    return max(1, round(min(seconds, 86_400) / settings.data.step_seconds))


def build_history(dataset: Dataset, settings: Settings, training_days: range) -> History:
    """Move a dataset to the device. The user's own columns are standardised on `training_days`."""
    lot = settings.market.lot
    steps = settings.market.session_minutes * 60 // settings.data.step_seconds
    levels = settings.data.levels
    if dataset.books:
        steps = max(book.session_steps for book in dataset.books)
        levels = max(book.quotes.shape[2] for book in dataset.books)
    if steps < 1:
        raise SettingsError("data.step_seconds is longer than market.session_minutes")
    levels = max(levels, _LEAST_LEVELS)

    bars = build_bars(dataset, settings, training_days)
    tapes = _stack_recordings(dataset, np.asarray(bars.usual_volume), lot, steps, levels) if dataset.books else None
    simulates = bool((dataset.tradable & (dataset.book_index < 0)).any())
    liquidity = Liquidity(*(jnp.full(len(dataset.symbols), value, jnp.float32) for value in DEFAULT_LIQUIDITY))
    index = jnp.asarray(dataset.book_index.astype(np.int32))
    return History(bars, Rules.of(settings), liquidity, tapes, index, simulates, steps, levels)


def _stack_recordings(dataset: Dataset, usual_volume: np.ndarray, lot: float, steps: int, levels: int) -> Tape:
    tapes: dict[int, Tape] = {}
    for stock in range(len(dataset.symbols)):
        curves = [np.linspace(0, 1, steps + 1)]  # an even day, so that a profile starts out smooth
        for day in np.flatnonzero(dataset.book_index[:, stock] >= 0):
            index = dataset.book_index[day, stock]
            book, (price_factor, size_factor) = dataset.books[index], dataset.book_basis[index]
            unit = recorded.price_unit(book)
            books = recorded.to_books(book, unit, size_factor / lot, steps, levels)
            fields: tuple[Any, ...] = (
                book.first,
                book.first + len(book.quotes) - 1,
                unit * price_factor * lot,
                usual_volume[day, stock] / steps,
                dataset.volatility[day, stock] / steps**0.5 * books.mid[book.first],
                np.mean(curves[-TRAILING_DAYS:], axis=0),
                stock,
                True,
            )
            tapes[index] = Tape(books, *fields)
            traded = np.append(0, books.sold.size[:-1].sum(axis=1).cumsum())
            if book.trades is not None and traded[-1] and len(book.quotes) > 0.9 * steps:
                curves.append(traded / traded[-1])
    stacked = jax.tree.map(lambda *fields: np.stack(fields), *(tapes[index] for index in sorted(tapes)))
    return jax.device_put(stacked._replace(unit=Wide.from_host(stacked.unit)))
