"""Generated markets, for trying the system without data."""

import numpy as np
import pyarrow as pa

PLANTED = "with a planted signal (heavily traded stocks go on to rise)"


def bars_from_returns(log_returns: np.ndarray, seed: int = 0, turnover: float | np.ndarray = 2e8) -> pa.Table:
    """Plausible daily bars on weekdays, for close-to-close log returns of shape [day, stock]."""
    rng = np.random.default_rng(seed)
    days, stocks = log_returns.shape
    close = np.log(rng.uniform(20, 200, stocks)) + log_returns.cumsum(axis=0)
    spread = log_returns.std(axis=0)
    # A fifth of the variance falls overnight. The high and low are the extremes of a bridge to the close.
    move = 0.8 * log_returns + 0.4 * spread * rng.standard_normal((days, stocks))
    up, down = np.sqrt(move**2 + 1.6 * spread**2 * rng.exponential(size=(2, days, stocks)))
    opening = close - move
    prices = {
        "open": opening,
        "high": opening + (move + up) / 2,
        "low": opening + (move - down) / 2,
        "close": close,
    }
    volume = np.round(turnover * rng.lognormal(0, 0.3, (days, stocks)) / np.exp(close))
    return pa.table(
        {
            "symbol": np.repeat([f"SIM{stock:03}" for stock in range(stocks)], days),
            "date": np.tile(np.busday_offset(np.datetime64("2015-01-01"), np.arange(days)), stocks),
            **{name: np.exp(values).T.ravel() for name, values in prices.items()},
            "volume": volume.T.ravel(),
        }
    )


def builtin_bars() -> pa.Table:
    """Eight stocks over six years: random walks with a common factor, so there is no edge to find."""
    rng = np.random.default_rng(2021)
    days, stocks = 1500, 8
    common = rng.normal(3e-4, 0.009, (days, 1))
    return bars_from_returns(common + rng.normal(0, np.linspace(0.008, 0.018, stocks), (days, stocks)))


def slow_signals(rng: np.random.Generator, half_life: float, *shape: int) -> np.ndarray:
    """Independent series of unit variance, with days first, each of which fades by half in `half_life` days."""
    kept, signals = 0.5 ** (1 / half_life), rng.standard_normal(shape)
    for day in range(1, len(signals)):
        signals[day] = kept * signals[day - 1] + (1 - kept**2) ** 0.5 * signals[day]
    return signals


def planted_bars() -> pa.Table:
    """Eight stocks over six years, each with a signal that shows in its volume and fades by half in 40 days.

    A standard deviation of it is worth 0.12% a day. That is far more than real markets offer, but with so few stocks
    a weaker one could not be told from noise.
    """
    rng = np.random.default_rng(2022)
    days, stocks = 1500, 8
    signal = slow_signals(rng, 40, days + 1, stocks)
    noise = rng.normal(3e-4, 0.009, (days, 1)) + rng.normal(0, np.linspace(0.008, 0.018, stocks), (days, stocks))
    return bars_from_returns(noise + 0.0012 * signal[:-1], turnover=2e8 * np.exp(0.5 * signal[1:]))
