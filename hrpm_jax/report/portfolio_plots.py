"""Plots of a backtest."""

import zlib
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hrpm_jax.report.figures import new_figure, plain
from hrpm_jax.report.tables import columns_of, in_order

_COLOURS = {"hrpm": "C0", "dueling_dqn": "C1", "dpm": "C2", "ucrp": "black", "index": "0.55"}
_COLOURS |= {"olmar": "C3", "wmamr": "C4", "winner": "C5", "loser": "C6", "anticor": "C8", "buy_and_hold": "C9"}
_COLOURS |= {"min_variance": "teal", "risk_parity": "olive", "momentum": "orchid"}
_COLOURS |= {"ridge_top_k": "goldenrod", "mean_variance": "firebrick"}
_MAIN = ("ridge_top_k", "mean_variance", "hrpm", "dueling_dqn", "dpm", "ucrp", "index")
_STOCKS_SHOWN = 19


def _colour(strategy: str) -> Any:
    """The user's own strategies get theirs from their names."""
    return _COLOURS.get(strategy) or matplotlib.colormaps["tab20b"](zlib.crc32(strategy.encode()) % 20)


def _date_axis(axes: Axes) -> None:
    locator = AutoDateLocator(minticks=3, maxticks=7)
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))


def _bands(equity: pa.Table, transform: Callable[[np.ndarray], np.ndarray], label: str) -> Figure:
    """The strategies that are fitted on the left, and the other rules on the right, each beside ucrp."""
    data, (figure, (learned, rules)) = columns_of(equity), new_figure(columns=2, height=3.8)
    dates = np.unique(data["date"])
    for name in in_order(data["strategy"]):
        values = transform(data["value"][data["strategy"] == name].reshape(-1, len(dates)))
        for axes in (
            (learned, rules) if name == "ucrp" else (learned if name in _MAIN or name not in _COLOURS else rules,)
        ):
            axes.plot(dates, values.mean(axis=0), color=_colour(name), linewidth=1.1, label=name)
            axes.fill_between(
                dates, values.min(axis=0), values.max(axis=0), color=_colour(name), alpha=0.18, linewidth=0
            )
    for axes in (learned, rules):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=4, fontsize=8, frameon=False)
        _date_axis(axes)
    learned.set_ylabel(label)
    return figure


def equity_curves(equity: pa.Table) -> Figure:
    return _bands(equity, lambda values: values / values[:, :1] - 1, "return since the start")


def drawdowns(equity: pa.Table) -> Figure:
    return _bands(equity, lambda values: values / np.maximum.accumulate(values, axis=1) - 1, "below the peak")


def weights_over_time(weights: pa.Table, strategy: str, seed: int) -> Figure:
    data = columns_of(weights)
    own = (data["strategy"] == strategy) & (data["seed"] == seed)
    dates, symbols = np.unique(data["date"]), in_order(data["symbol"][own])
    held = data["weight"][own].reshape(len(dates), -1).T
    largest = np.argsort(-np.abs(held).mean(axis=1), kind="stable")
    figure, (axes,) = new_figure()
    for signed in (held.clip(min=0)[largest], held.clip(max=0)[largest]):
        layers = [
            *signed[:_STOCKS_SHOWN],
            *([signed[_STOCKS_SHOWN:].sum(axis=0)] if len(signed) > _STOCKS_SHOWN else []),
        ]
        areas = axes.stackplot(dates, layers, colors=matplotlib.colormaps["tab20"](range(20)), step="post", linewidth=0)
    labels = [*(plain(symbols[stock]) for stock in largest[:_STOCKS_SHOWN]), "others"][: len(areas)]
    figure.legend(areas[::-1], labels[::-1], loc="outside right upper", fontsize=7, frameon=False)
    axes.set_ylabel("target weight; the rest is cash")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _date_axis(axes)
    return figure


def costs_by_period(trades: pa.Table, strategy: str, seed: int) -> Figure:
    """The paper's Figure 5."""
    data = columns_of(trades)
    own = (data["strategy"] == strategy) & (data["seed"] == seed)
    dates = np.unique(data["date"])
    period = np.searchsorted(dates, data["date"][own])
    figure, (axes,) = new_figure(height=3.2)
    above, below = np.zeros((2, len(dates)))
    for kind in ("commission", "impact", "slippage", *(["borrow"] if data["borrow"][own].any() else [])):
        cost = np.bincount(period, data[kind][own], len(dates))
        axes.bar(np.arange(len(dates)) + 1, cost, bottom=np.where(cost < 0, below, above), label=kind)
        above, below = above + cost.clip(min=0), below + cost.clip(max=0)
    axes.set(xlabel="trading period", ylabel="cost, in currency")
    if (reach := (above - below)[1:].max(initial=0)) > 0:
        axes.set_ylim(below[1:].min() - 0.05 * reach, above[1:].max() + 0.25 * reach)
    axes.legend(ncols=4, frameon=False)
    return figure


def return_against_capital(comparison: pa.Table) -> Figure:
    data, (figure, (axes,)) = columns_of(comparison), new_figure()
    amounts = np.unique(data["capital"])
    for name in in_order(data["strategy"]):
        own = (data["strategy"] == name) & (data["executor"] == data["executor"][0])
        means = [data["arr"][own & (data["capital"] == amount)].mean() for amount in amounts]
        axes.plot(amounts, means, marker="o", color=_colour(name), label=name)
    axes.set(xscale="log", xlabel="starting capital", ylabel="ARR, net of all costs")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper", fontsize=8, frameon=False)
    return figure
