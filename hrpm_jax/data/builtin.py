"""A generated market, for trying the system without data."""

import numpy as np
import pyarrow as pa


def bars_from_returns(log_returns: np.ndarray, seed: int = 0, turnover: float = 2e8) -> pa.Table:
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
