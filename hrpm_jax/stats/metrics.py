"""Performance, from a portfolio's value at each close."""

import numpy as np

DAYS_A_YEAR = 252


def performance(values: np.ndarray) -> dict[str, float]:
    """The paper's ARR, ASR, MDD and DDR, then the usual measures. A ratio over a zero risk is NaN.

    The paper's ARR is the total return over the years, not compounded, and its two ratios are built on it.
    """
    returns, growth = values[1:] / values[:-1] - 1, values[-1] / values[0]
    years = len(returns) / DAYS_A_YEAR
    arr, mean = (growth - 1) / years, returns.mean() * DAYS_A_YEAR
    volatility = returns.std(ddof=1) if len(returns) > 1 else 0.0
    downside = np.sqrt((np.minimum(returns, 0) ** 2).mean())

    def ratio(yearly_return: float, daily_risk: float) -> float:
        return float(yearly_return / (daily_risk * DAYS_A_YEAR**0.5)) if daily_risk > 0 else float("nan")

    return {
        "arr": float(arr),
        "asr": ratio(arr, volatility),
        "mdd": float((1 - values / np.maximum.accumulate(values)).max()),
        "ddr": ratio(arr, downside),
        "cagr": float(max(growth, 0) ** (1 / years) - 1),
        "sharpe": ratio(mean, volatility),
        "sortino": ratio(mean, downside),
    }


def effective_holdings(weights: np.ndarray) -> float:
    """The mean, over [decision, stock] weights, of how many equal holdings would be as concentrated."""
    return float((np.abs(weights).sum(axis=1) ** 2 / (weights**2).sum(axis=1).clip(1e-30)).mean())
