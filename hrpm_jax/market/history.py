"""A dataset on the device: every stock's bars, and its tape for any day, real or simulated."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hrpm_jax import devices
from hrpm_jax.config import Settings
from hrpm_jax.data.dataset import Dataset
from hrpm_jax.errors import SettingsError
from hrpm_jax.market.bars import Bars, build_bars
from hrpm_jax.market.costs import CostModel
from hrpm_jax.market.mandate import Mandate
from hrpm_jax.market.simulate import DEFAULT_LIQUIDITY, DayToSimulate, Liquidity, at_one_price, simulate_books
from hrpm_jax.market.tape import Tape, bytes_per_step, split_arrivals
from hrpm_jax.stats.metrics import days_a_year

MARKOUT_SECONDS = 300
_LEAST_LEVELS = 5


@struct.dataclass
class History:
    bars: Bars
    costs: CostModel
    mandate: Mandate
    liquidity: Liquidity
    lot: Float[Array, ""]
    """In shares."""
    recorded: Tape | None
    """The real tapes that `Recordings.onto` has loaded, stacked."""
    recorded_index: Int[Array, "day stock"] | None
    simulates: bool = struct.field(pytree_node=False)
    """Whether any tradable day lacks a real tape. If none does, the simulator is not compiled."""
    steps: int = struct.field(pytree_node=False)
    levels: int = struct.field(pytree_node=False)
    latency: float = struct.field(pytree_node=False)
    """As a share of a step."""
    book_columns: tuple[str, ...] = struct.field(pytree_node=False, default=())
    """The names in every tape's `extra`. A simulated tape has zeros under them."""

    def tape(self, key: PRNGKeyArray, day: Int[Array, ""], stock: Int[Array, ""]) -> Tape:
        """The day's real tape, or else the simulated one that `key` draws."""
        if self.recorded is None or self.recorded_index is None:
            return self._simulated(key, day, stock)
        index = self.recorded_index[day, stock]
        real = jax.tree.map(lambda field: field[jnp.maximum(index, 0)], self.recorded)
        if not self.simulates:
            return real
        return jax.tree.map(lambda a, b: jnp.where(index >= 0, a, b), real, self._simulated(key, day, stock))

    def _simulated(self, key: PRNGKeyArray, day: Array, stock: Array) -> Tape:
        bar = jax.tree.map(lambda field: field[day, stock] if field.ndim > 1 else field, self.bars)
        # The draw depends on the open and close, and not on the stock's name or its place among the others.
        bits = jax.lax.bitcast_convert_type(bar.ohlcv, jnp.uint32)
        tick = bar.tick.high
        opening = jnp.round(bar.open.high / tick)
        books, flow = simulate_books(
            jax.random.fold_in(jax.random.fold_in(key, day), 31 * bits[0] + bits[3]),
            DayToSimulate(
                opening, bar.close.high / tick, bar.limits / tick, bar.volatility, bar.usual_volume, self.lot
            ),
            jax.tree.map(lambda field: field[stock], self.liquidity),
            self._times,
            self.steps,
            self.levels,
        )
        books, flow = jax.tree.map(
            partial(jnp.where, bar.one_price), at_one_price(books, opening, bar.locked, bar.ohlcv[4]), (books, flow)
        )
        arrival = None
        if self.latency:
            books, flow, arrival = split_arrivals(books, flow)
        even = jnp.linspace(0, 1, self.steps + 1)
        return Tape(
            books,
            flow,
            arrival,
            traded=bar.usual_volume * even,
            first=jnp.int32(0),
            last=jnp.int32(self.steps),
            unit=bar.tick,
            step_volume=bar.usual_volume / self.steps,
            step_volatility=opening * bar.volatility / self.steps**0.5,
            profile=even,
            stock=stock,
            real=jnp.bool_(False),
            extra=dict.fromkeys(self.book_columns, jnp.zeros(self.steps + 1, jnp.float32)) or None,
        )

    @property
    def _times(self) -> np.ndarray:
        """Of each decision and, with a latency, of each arrival, as shares of the session."""
        steps = np.add.outer(np.arange(self.steps + 1), [0, self.latency] if self.latency else [0])
        return (steps.ravel() / self.steps).clip(max=1).astype(np.float32)

    @property
    def tape_bytes(self) -> int:
        return (self.steps + 1) * bytes_per_step(self.levels, bool(self.latency), len(self.book_columns))


def steps_in(seconds: float, settings: Settings) -> int:
    """The nearest whole number of steps, and at least one."""
    return max(1, round(min(seconds, 86_400) / settings.data.step_seconds))


def build_history(dataset: Dataset, settings: Settings, scales: np.ndarray, read_ticks: bool = True) -> History:
    """Move the bars to the device, with no real tapes yet. `scales` standardise the user's own columns.

    Reading each stock's ticks from its prices takes seconds on a large market, and only simulated books need them.
    """
    steps = settings.market.session_minutes * 60 // settings.data.step_seconds
    levels = settings.data.levels
    if dataset.books:
        steps = max(book.session_steps for book in dataset.books)
        levels = max(book.quotes.shape[2] for book in dataset.books)
    if steps < 1:
        raise SettingsError("data.step_seconds is longer than market.session_minutes")
    levels = max(levels, _LEAST_LEVELS)

    devices.require(steps * levels * 64 * 32, f"a batch of tapes of {steps:,} steps")
    simulates = bool((dataset.tradable & (dataset.book_index < 0)).any())
    liquidity = Liquidity(
        *(jnp.asarray(np.full(len(dataset.symbols), value, np.float32)) for value in DEFAULT_LIQUIDITY)
    )
    bars = build_bars(dataset, settings, scales, read_ticks)
    costs, latency = CostModel.of(settings, days_a_year(dataset.dates)), settings.data.latency_ms / 1000
    lot, latency = jnp.float32(settings.market.lot), latency / settings.data.step_seconds
    mandate = Mandate.of(settings.portfolio, dataset.groups)
    return History(
        bars, costs, mandate, liquidity, lot, None, None, simulates, steps, levels, latency, settings.data.book_columns
    )
