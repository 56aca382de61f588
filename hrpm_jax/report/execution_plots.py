"""Plots of training, and of what the executor does."""

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from hrpm_jax.report.figures import new_figure, plain
from hrpm_jax.report.scores import MARKOUT, SHORTFALL, Scores
from hrpm_jax.report.tables import columns_of, in_order

_MOST_DATES = 4


def learning_curves(curve: pa.Table, score_label: str, sign: int = 1) -> Figure:
    data = columns_of(curve)
    figure, (score, loss) = new_figure(columns=2, height=3)
    for seed in in_order(data["seed"]):
        own = data["seed"] == seed
        (line,) = score.plot(data["update"][own], sign * data["validation_score"][own], linewidth=1)
        chosen = own & data["chosen"]
        score.plot(data["update"][chosen], sign * data["validation_score"][chosen], "o", color=line.get_color())
        loss.plot(data["update"][own], data["loss"][own], linewidth=1)
    score.set(xlabel="update", ylabel=score_label)
    loss.set(xlabel="update", ylabel="training loss")
    return figure


def daily_savings(scores: Scores, network: str, rule: str) -> Figure:
    dates, day = np.unique(scores.orders["date"], return_inverse=True)
    places, (figure, panels) = np.arange(len(dates)), new_figure(2, 2, height=5.4)
    for column, name, daily, running in zip(
        (MARKOUT, SHORTFALL), ("Markout", "Shortfall"), panels[:2], panels[2:], strict=True
    ):
        means = np.bincount(day, scores.savings(network, rule, column).mean(axis=0)) / np.bincount(day)
        daily.bar(places, means, color=np.where(means < 0, "C3", "C0"))
        daily.set(title=name, ylabel="the day's saving, bp")
        running.plot(places, means.cumsum(), marker=".")
        running.set(ylabel="cumulative saving, bp")
    named = places[:: -(-len(dates) // _MOST_DATES)]
    for axes in panels:
        axes.axhline(0, color="0.3", linewidth=0.8)
        axes.set_xlim(-1, len(dates))
        axes.set_xticks(named, [str(date) for date in dates[named]], fontsize=8)
    return figure


def policy_grid(policy: pa.Table) -> Figure:
    data = columns_of(policy)
    times, lags = np.unique(data["time_used"]), np.unique(data["lag"])
    figure, panels = new_figure(columns=2, height=3.2)
    for axes, kind, colours in zip(panels, ("resting", "crossing"), ("Blues", "Oranges"), strict=True):
        mesh = axes.pcolormesh(times, lags, data[kind].reshape(len(times), -1).T, cmap=colours, vmin=0)
        figure.colorbar(mesh, label="multiple of the pace")
        axes.set(
            title=f"{kind.capitalize()} orders",
            xlabel="share of the window used",
            ylabel="ahead  ←  band  →  behind",
        )
        axes.grid(False)
    return figure


def example_episodes(episodes: pa.Table) -> Figure:
    """The paper's Figure 7."""
    data = columns_of(episodes)
    starts = np.flatnonzero(data["minutes"] == data["minutes"][0])
    figure, panels = new_figure(len(starts) // 2, 2, height=2.7 * (len(starts) // 2))
    for axes, rows in zip(panels, np.split(np.arange(len(episodes)), starts[1:]), strict=True):
        own = {name: values[rows] for name, values in data.items()}
        axes.plot(own["minutes"], own["mid"], color="0.45", linewidth=0.8, label="mid")
        total = max((own["taken"] + own["rested"]).sum(), 1)
        for column, label, colour in (
            ("rested", "filled resting", "C0"),
            ("taken", "crossed the spread", "C1"),
        ):
            filled = own[column] > 0
            area = 6 + 700 * own[column][filled] / total
            axes.scatter(
                own["minutes"][filled],
                own["price"][filled],
                area,
                colour,
                alpha=0.7,
                linewidths=0,
                label=label,
                zorder=3,
            )
        symbol, date, side, book = (own[name][0] for name in ("symbol", "date", "side", "book"))
        axes.set_title(plain(f"{side.capitalize()} {symbol}, {date}, {book} book"), fontsize=10)
        axes.set(xlabel="trading minutes since the open", ylabel="price")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
