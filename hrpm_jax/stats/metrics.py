"""The paper's four metrics, from a portfolio's value at each close."""

import numpy as np

DAYS_A_YEAR = 252


def performance(values: np.ndarray) -> dict[str, float]:
    """ARR, ASR, MDD and DDR, as fractions. A ratio whose denominator is zero is NaN."""
    returns = values[1:] / values[:-1] - 1
    arr = (values[-1] / values[0] - 1) * DAYS_A_YEAR / len(returns)

    def over(daily_risk: float) -> float:
        return float(arr / (daily_risk * DAYS_A_YEAR**0.5)) if daily_risk > 0 else float("nan")

    return {
        "arr": float(arr),
        "asr": over(returns.std(ddof=1) if len(returns) > 1 else 0.0),
        "mdd": float((1 - values / np.maximum.accumulate(values)).max()),
        "ddr": over(np.sqrt((np.minimum(returns, 0) ** 2).mean())),
    }
