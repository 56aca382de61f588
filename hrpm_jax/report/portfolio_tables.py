"""A backtest's results, in the tables and sentences that both the terminal and the report show."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from hrpm_jax.report.tables import Table, columns_of, in_order, real_share

_PAPER = {"arr": ("ARR", ".2%"), "asr": ("ASR", ".2f"), "mdd": ("MDD", ".1%"), "ddr": ("DDR", ".2f")}
_OTHERS = {
    "cagr": ("CAGR", ".2%"),
    "sharpe": ("Sharpe", ".2f"),
    "sortino": ("Sortino", ".2f"),
    "effective_holdings": ("holdings", ".1f"),
    "turnover": ("turnover", ".1f"),
    "commission": ("commission", ".2%"),
    "slippage": ("slippage", ".2%"),
    "impact": ("impact", ".2%"),
}
_BENCHMARKS = {"ucrp": "equal weights (ucrp)", "index": "the index"}
_EXECUTORS = {
    "instant": "free instant fills",
    "market": "one market order",
    "twap": "TWAP",
    "bdq": "learned",
    "custom": "yours",
}


def _mean(values: np.ndarray, form: str, spread: bool = False) -> str:
    values = values[np.isfinite(values.astype(float))]  # a seed that stays in cash has no ratios
    if not len(values):
        return "-"
    return f"{values.mean():{form}}" + (f" ±{values.std(ddof=1):{form}}" if spread and len(values) > 1 else "")


def _by_strategy(
    metrics: pa.Table, columns: dict[str, tuple[str, str]], spread: bool
) -> tuple[list[str], list[list[str]]]:
    data = columns_of(metrics)
    rows = [
        [name, *(_mean(data[column][data["strategy"] == name], form, spread) for column, (_, form) in columns.items())]
        for name in in_order(data["strategy"])
    ]
    return ["strategy", *(label for label, _ in columns.values())], rows


def books_traded(trades: pa.Table) -> str:
    data = columns_of(trades)
    return real_share(data["book"] == "real", np.abs(data["quantity"] * data["price"]) + 1e-12)


def metrics_table(metrics: pa.Table, trades: pa.Table) -> Table:
    title = f"Backtest on test days, net of all costs; {books_traded(trades)}. ± is the standard deviation over seeds."
    return Table(title, *_by_strategy(metrics, _PAPER, spread=True))


def details_table(metrics: pa.Table) -> Table:
    borrows = {"borrow": ("borrow", ".2%")} if np.nansum(columns_of(metrics)["borrow"].astype(float)) else {}
    title = (
        "Means over seeds. Holdings is the effective number of stocks. Turnover is the value traded in a year, and "
        "the costs are a year's, each over the portfolio's value. Slippage is against the close, and can be a gain."
    )
    return Table(title, *_by_strategy(metrics, _OTHERS | borrows, spread=False))


def _interval(row: dict) -> str:
    return (
        "too few days for an interval"
        if row["low"] is None
        else f"95% interval {row['low']:+.1%} to {row['high']:+.1%}"
    )


def _rows(verdicts: pa.Table) -> list[dict]:
    """Before format 4 of runs, verdicts were against ucrp and had no ratios."""
    return [
        {"against": "ucrp", "information_ratio": None, "rank_correlation": None} | row for row in verdicts.to_pylist()
    ]


def verdict_sentences(verdicts: pa.Table) -> list[str]:
    """One for each learned strategy."""
    return [
        f"{row['strategy']}: {row['verdict']}. Over {row['seeds']} seed{'s' * (row['seeds'] > 1)}, its growth "
        f"less that of {_BENCHMARKS.get(row['against'], row['against'])} was {row['edge']:+.1%} a year "
        f"({_interval(row)})"
        + ("." if row["information_ratio"] is None else f", an information ratio of {row['information_ratio']:.2f}.")
        for row in _rows(verdicts)
        if row["learned"]
    ]


def _with_ends(row: dict, name: str, form: str) -> str:
    if row[name] is None:
        return "-"
    ends = "" if row[f"{name}_low"] is None else f" ({row[f'{name}_low']:{form}} to {row[f'{name}_high']:{form}})"
    return f"{row[name]:{form}}{ends}"


def verdicts_table(verdicts: pa.Table) -> Table:
    rows = [
        [
            *(row["strategy"], f"{row['edge']:+.1%}", _interval(row), row["verdict"]),
            *(_with_ends(row, "information_ratio", ".2f"), _with_ends(row, "rank_correlation", ".3f")),
        ]
        for row in _rows(verdicts)
    ]
    title = (
        f"Each strategy's yearly log growth less that of {_rows(verdicts)[0]['against']}. The intervals allow "
        "for seeds and for dependent days. Each is for one strategy alone: among many with no edge, about one in forty "
        "will seem to have one. The rank correlation is of its scores, or else its weights, with the next period's "
        "returns."
    )
    return Table(title, ["strategy", "edge", "uncertainty", "verdict", "information ratio", "rank correlation"], rows)


def evidence_table(evidence: Mapping[tuple[str, int], Mapping[str, float]], periods_a_year: float) -> Table:
    """A row for each learned strategy and walk-forward fold."""
    yearly = periods_a_year / 100
    rows = [
        [
            *(strategy, str(fold + 1), f"{own['gain'] * yearly:+.1%} ({own['gain_score']:.1f})"),
            f"{own['correlation']:.3f} ({own['correlation_score']:.1f})",
            *(f"{own['expected_gain'] * yearly:+.1%}", f"{own['tilt']:.0%}"),
        ]
        for (strategy, fold), own in evidence.items()
    ]
    title = (
        "Evidence from purged folds of the days before the test. Gains are a year's over equal weights, net of costs, "
        "and brackets hold standard errors. The tilt is the policy's share of the portfolio; the rest is equal weights."
    )
    return Table(title, ["strategy", "fold", "gain", "correlation", "expected gain", "tilt"], rows)


def executors_table(comparison: pa.Table) -> Table:
    data = columns_of(comparison)
    executors = {name: label for name, label in _EXECUTORS.items() if name in data["executor"]}
    own = data["capital"] == data["capital"][0]
    rows = [
        [
            name,
            *(
                _mean(data["arr"][own & (data["strategy"] == name) & (data["executor"] == executor)], ".2%")
                for executor in executors
            ),
        ]
        for name in in_order(data["strategy"])
    ]
    title = "ARR of each allocator with each executor. Instant fills are at the decision's close, with no commission."
    return Table(title, ["strategy", *executors.values()], rows)
