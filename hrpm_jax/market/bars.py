"""Daily bars on the device."""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from hrpm_jax.config import MarketSettings, Settings
from hrpm_jax.data.dataset import Dataset
from hrpm_jax.data.ticks import ASSUMED_TICK
from hrpm_jax.errors import SettingsError
from hrpm_jax.market.tape import MOST_LOTS
from hrpm_jax.market.wide import Wide

_LIMIT_TOLERANCE = 0.003
"""Exchanges round limits to the tick, so a price this near the limit is at it."""
_LEAST_LIMIT = 0.015
"""No exchange's daily limit is narrower."""
_NEW_LISTING_DAYS = 40
_FEWEST_TICKS, _MOST_TICKS = 10, 10**6
"""In a price. With more, float32 could not place the simulator's hidden price between two ticks."""
_WORTHLESS = 1e-12
"""The price of a share after a total loss, so that nothing is divided by 0."""


@struct.dataclass
class Bars:
    """Prices are for one lot, and volumes are in lots."""

    open: Wide
    close: Wide
    ohlcv: Float[Array, "day stock 5"]
    tick: Wide
    """That of simulated books, made to divide the open."""
    limits: Float[Array, "day stock 2"]
    """The lowest and highest prices allowed."""
    one_price: Bool[Array, "day stock"]
    """Whether all of the day's trading was at one price."""
    locked: Bool[Array, "day stock 2"]
    """Whether that price was a lower limit, at which nobody buys, and whether it was an upper one."""
    capacity: Int[Array, "day stock 2"]
    """The most lots that a portfolio can sell, and buy."""
    usual_volume: Float[Array, "day stock"]
    volatility: Float[Array, "day stock"]
    tradable: Bool[Array, "day stock"]
    closed: Bool[Array, "day stock"]
    """Whether the stock's own market is shut, so that its orders wait."""
    ended: Bool[Array, "day stock"]
    """Whether its data have ended."""
    member: Bool[Array, "day stock"]
    """Whether it is in the universe."""
    leaving: Bool[Array, "day stock"]
    """Whether a holding is about to be cash: its data have ended, or it trades and is no longer a member."""
    eligible: Bool[Array, "day stock"]
    age: Int[Array, "day stock"]
    """Days of history, that day included."""
    extra: Float[Array, "day stock column"]
    """Standardised, within five deviations. A blank is the mean."""
    benchmark: Float[Array, " day"]
    interest: Float[Array, " day"]
    """The log of what cash has grown by since the first day."""


def build_bars(dataset: Dataset, settings: Settings, scales: np.ndarray, read_ticks: bool) -> Bars:
    market, age = settings.market, np.isfinite(dataset.prices[..., 3]).cumsum(axis=0)
    prices = np.nan_to_num(dataset.prices, nan=1.0) * market.lot
    prices = np.maximum(prices * (1 + market.delisting_return * dataset.ended)[..., None], _WORTHLESS * market.lot)
    limits = _limits(prices, market.price_limit)
    one_price, locked = _locked(prices, dataset.volume > 0, limits)
    lots = np.floor(market.max_participation * dataset.volume / market.lot + 1e-6).clip(max=MOST_LOTS)
    trading = (dataset.volume > 0) | dataset.closed

    def single(values: np.ndarray) -> Array:
        return jnp.asarray(values.astype(np.float32))

    return Bars(
        open=Wide.from_host(prices[..., 0]),
        close=Wide.from_host(prices[..., 3]),
        ohlcv=single(np.dstack([prices, dataset.volume / market.lot])),
        tick=Wide.from_host(_ticks(dataset, prices[..., 0], market, read_ticks)),
        limits=single(limits),
        one_price=jnp.asarray(one_price),
        locked=jnp.asarray(locked),
        capacity=jnp.asarray((lots[..., None] * ~locked).astype(np.int32)),
        usual_volume=single(np.where(dataset.usual_volume > 0, dataset.usual_volume, 1.0) / market.lot),
        volatility=single(dataset.volatility),
        tradable=jnp.asarray(dataset.tradable),
        closed=jnp.asarray(dataset.closed),
        ended=jnp.asarray(dataset.ended),
        member=jnp.asarray(dataset.member),
        leaving=jnp.asarray(dataset.ended | (trading & ~dataset.member)),
        eligible=jnp.asarray(trading & dataset.member & (age >= settings.portfolio.window_days)),
        age=jnp.asarray(age.astype(np.int32)),
        extra=single(np.nan_to_num((dataset.extra - scales[0]) * scales[1]).clip(-5, 5)),
        benchmark=single(_benchmark(dataset)),
        interest=single(
            (dataset.dates - dataset.dates[0]).astype(int) / 365 * np.log1p(settings.portfolio.cash_interest)
        ),
    )


def _ticks(dataset: Dataset, opens: np.ndarray, market: MarketSettings, read: bool) -> np.ndarray:
    ticks = market.lot * (market.tick or (dataset.ticks if read else np.nan))
    in_ticks = np.round(np.nan_to_num(opens / ticks, nan=1 / ASSUMED_TICK))
    if market.tick and (coarse := dataset.tradable & (in_ticks < _FEWEST_TICKS)).any():
        day, stock = np.argwhere(coarse)[0]
        raise SettingsError(
            f"market.tick = {market.tick} is over a tenth of the price of {dataset.symbols[stock]} on "
            f"{dataset.dates[day]}. Give it in the units of the adjusted bars, or leave it to be read from them"
        )
    return opens / in_ticks.clip(_FEWEST_TICKS, _MOST_TICKS)


def _locked(prices: np.ndarray, traded: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A day at one price is locked if that is a known limit, or if it has moved there from the last close.

    Bars that have hardly ever had a range are closes alone, which show nothing of the day. A new listing may be
    locked from its first day, so at first it is judged by the other stocks.
    """
    high, low, close = prices[..., 1], prices[..., 2], prices[..., 3]
    ranged, days = (traded & (high > low)).cumsum(axis=0), traded.cumsum(axis=0)
    is_new = (days <= _NEW_LISTING_DAYS) & (2 * ranged.sum(axis=1) > days.sum(axis=1))[:, None]
    flat = traded & (high == low) & ((10 * ranged > days) | is_new)
    move = close / np.vstack([close[:1], close[:-1]]) - 1
    at_limit = np.dstack([high <= limits[..., 0], low >= limits[..., 1]])
    locked = traded[..., None] & at_limit | flat[..., None] & np.dstack([move < -_LEAST_LIMIT, move > _LEAST_LIMIT])
    return flat | locked.any(axis=-1), locked


def _limits(prices: np.ndarray, limit: float | None) -> np.ndarray:
    """Limits about the last close. Where the open or close is well past one, that day had none."""
    if limit is None:
        return np.broadcast_to([0, np.inf], (*prices.shape[:2], 2))
    previous, ends = np.vstack([prices[:1, :, 3], prices[:-1, :, 3]]), prices[..., [0, 3]]
    sides = []
    for sign, reached, none in ((-1, ends.min(axis=-1), 0), (1, ends.max(axis=-1), np.inf)):
        beyond = sign * (reached / previous - 1) - limit
        conditions = [beyond > _LIMIT_TOLERANCE, beyond > -_LIMIT_TOLERANCE]
        sides.append(np.select(conditions, [none, reached], previous * (1 + sign * limit)))
    return np.dstack(sides)


def extra_scales(dataset: Dataset, training_days: range) -> np.ndarray:
    """The mean of each of the user's own columns on training days, and one over its deviation."""
    known = np.ma.masked_invalid(dataset.extra[training_days.start : training_days.stop])
    if not known.size:
        return np.zeros((2, 0))
    return np.stack([known.mean(axis=(0, 1)).filled(0), (1 / known.std(axis=(0, 1))).filled(0)])


def _benchmark(dataset: Dataset) -> np.ndarray:
    """The index, from 1. On days that it does not cover, the members' mean return stands in."""
    returns = np.ma.diff(np.ma.log(dataset.prices[..., 3]), axis=0)
    returns = np.ma.masked_where(~dataset.member[:-1], returns).mean(axis=1).filled(0)
    if dataset.index is not None:
        own = np.diff(np.log(dataset.index))
        returns = np.where(np.isfinite(own), own, returns)
    return np.exp(np.append(0, returns.cumsum()))
