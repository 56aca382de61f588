"""A sweep's summary and its report, from the rows of `sweep.parquet`."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from hrpm_jax.report.figures import new_figure, plain
from hrpm_jax.report.page import write_page
from hrpm_jax.report.parts import Notice, Plot, Section
from hrpm_jax.report.tables import Table

Rows = list[dict[str, Any]]
_MOST_NAMED = 8
_MEASURES = {
    "validation_markout_bps": ("validation markout, bp", ".2f"),
    "test_markout_bps": ("test markout, bp", ".2f"),
    "test_shortfall_bps": ("test shortfall, bp", ".2f"),
    "validation_return": ("validation return, a year", ".1%"),
    "test_arr": ("test return (ARR)", ".1%"),
    "test_mdd": ("test drawdown", ".1%"),
    "effective_holdings": ("effective holdings", ".1f"),
    "episodes_per_second": ("episodes a second", ",.0f"),
}


class _Results(NamedTuple):
    swept: list[str]
    measures: list[str]
    by_strategy: dict[str, Rows]
    """Without the points that failed."""

    @staticmethod
    def of(table: pa.Table) -> _Results:
        by_strategy = defaultdict(list)
        for row in table.to_pylist():
            if not row["error"]:
                by_strategy[row["strategy"]].append(row)
        names = table.column_names
        return _Results(
            [name for name in names if "." in name], [name for name in _MEASURES if name in names], by_strategy
        )


def _grouped(rows: Rows, names: list[str]) -> dict[tuple[str, ...], Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(f"{row[name]:g}" if isinstance(row[name], float) else str(row[name]) for name in names)].append(
            row
        )
    return groups


def _values(rows: Rows, measure: str) -> np.ndarray:
    return np.array([row[measure] for row in rows], float)


def _named(swept: list[str], key: tuple[str, ...]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in zip(swept, key, strict=True))


def _cell(rows: Rows, measure: str) -> str:
    values, form = _values(rows, measure), _MEASURES[measure][1]
    spread = len(values) > 1 and measure != "episodes_per_second"
    if np.isnan(values).all():
        return "-"
    return f"{values.mean():{form}}" + (f" ±{values.std(ddof=1):{form}}" if spread else "")


def _why_none_is_best(own: Rows, points: int) -> str:
    if all(row["chosen_update"] == 0 for row in own):
        return "no training showed a gain on validation days, so every point is untrained."
    if points == 1:
        return "only one point has a result, so there is nothing to compare it with."
    return (
        "on validation days the points are within noise of each other, given the seeds, the days and the number "
        "tried. More seeds, more days or fewer points could tell them apart."
    )


def _choice(strategy: str, own: Rows, swept: list[str], measure: str, tried: int) -> list[str]:
    """Sentences on a strategy's best point, with its `measure` on test days, or on why there is none."""
    points, opening = _grouped(own, swept), f"Of {tried} setting{'s' * (tried > 1)} tried,"
    best = next((key for key, rows in points.items() if rows[0]["best"]), None)
    if best is None:
        return [f"{opening} none is named best for {strategy}: {_why_none_is_best(own, len(points))}"]
    rows = points[best]
    rival = f", against ucrp's {rows[0]['test_ucrp_arr']:.1%}" if "test_ucrp_arr" in rows[0] else ""
    close = [_named(swept, key) for key, each in points.items() if each[0]["within_noise"] and key != best]
    others = f"; and {len(close) - _MOST_NAMED} more" * (len(close) > _MOST_NAMED)
    sentences = [
        f"{opening} the best for {strategy} on validation days is {_named(swept, best)}. "
        f"Its {_MEASURES[measure][0]} is {_cell(rows, measure)}{rival}.",
        f"These cannot be told from it: {'; '.join(close[:_MOST_NAMED])}{others}."
        if close
        else "Its lead on every other point is more than noise.",
    ]
    sentences += [f"To run it in full: {rows[0]['command']}"] if "command" in rows[0] else []
    lucky = len(rows) == 1 and rows[0]["chosen_update"] is not None
    return sentences + ["With one seed, a lucky seed cannot be told from a better setting."] * lucky


def summary(table: pa.Table) -> tuple[list[str], Table]:
    """Sentences on what was chosen and what failed, and a row for each point."""
    (swept, measures, by_strategy), everything = _Results.of(table), table.to_pylist()
    tried, sentences, lines = len(_grouped(everything, swept)), [], []
    for strategy, own in by_strategy.items():
        for key, rows in _grouped(own, swept).items():
            lines.append([strategy + " *" * rows[0]["best"], *key, *(_cell(rows, measure) for measure in measures)])
        sentences += _choice(strategy, own, swept, measures[1], tried)
        if 0 < (untrained := sum(row["chosen_update"] == 0 for row in own)) < len(own):
            sentences.append(
                f"{untrained} of {len(own)} trainings of {strategy} showed no gain there, and stay untrained."
            )
    if "command" in table.column_names:
        sentences.append("The column `command` of sweep.parquet makes a whole run of any point.")
    failures = _grouped([row for row in everything if row["error"]], swept)
    sentences += [f"Failed: {_named(swept, key)}: {rows[0]['error']}" for key, rows in failures.items()]
    real = np.mean([row["real_books"] for own in by_strategy.values() for row in own])
    star = "; * is best on validation days" * any(row["best"] for row in everything)
    title = (
        f"Means and standard deviations over seeds{star}. Books were real on {real:.0%} "
        "of the test days traded, and simulated on the rest."
    )
    return sentences, Table(title, ["strategy", *swept, *(_MEASURES[each][0] for each in measures)], lines)


def bands(rows: Rows, name: str, measures: list[str]) -> Figure:
    """The paper's Figure 6, for any setting."""
    groups, (figure, panels) = _grouped(rows, [name]), new_figure(2, 2, height=5.6)
    for axes, measure in zip(panels, measures, strict=False):
        values, (label, form) = [_values(own, measure) for own in groups.values()], _MEASURES[measure]
        axes.plot([each.mean() for each in values], marker="o")
        axes.fill_between(range(len(values)), list(map(min, values)), list(map(max, values)), alpha=0.2, linewidth=0)
        if measure == "test_arr":
            axes.plot(
                [_values(own, "test_ucrp_arr").mean() for own in groups.values()], "k--", linewidth=1, label="ucrp"
            )
            axes.legend(frameon=False)
        axes.set_xticks(range(len(groups)), [plain(key[0]) for key in groups])
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _, form=form: f"{value:{form}}"))
        axes.set(xlabel=name, ylabel=label)
    return figure


def heat_maps(rows: Rows, names: list[str], measures: list[str]) -> Figure:
    groups, (figure, panels) = _grouped(rows, names), new_figure(2, 2, height=6.4)
    across, up = ([key[0] for key in _grouped(rows, [name])] for name in names)
    for axes, measure in zip(panels, measures, strict=False):
        means = [[_values(groups[x, y], measure).mean() if (x, y) in groups else np.nan for x in across] for y in up]
        label, form = _MEASURES[measure]
        image = axes.imshow(means, "Blues", origin="lower", aspect="auto")
        for (y, x), mean in np.ndenumerate(means):
            colour = "white" if np.asarray(image.norm(mean)) > 0.6 else "black"
            axes.text(
                x, y, "failed" if np.isnan(mean) else f"{mean:{form}}", ha="center", va="center", color=colour, size=9
            )
        axes.set_xticks(range(len(across)), list(map(plain, across)))
        axes.set_yticks(range(len(up)), list(map(plain, up)))
        axes.set(title=label, xlabel=names[0], ylabel=names[1])
        axes.grid(False)
    return figure


def plots_of(table: pa.Table) -> dict[str, list[Plot]]:
    """By strategy: heat maps of the first two settings, if there are two, and a line for each setting."""
    (swept, measures, by_strategy), plots = _Results.of(table), {}
    for strategy, rows in by_strategy.items():
        title = "Means over seeds" + " and the other settings" * (len(swept) > 2) + "."
        plots[strategy] = [Plot(title, heat_maps(rows, swept[:2], measures))] if len(swept) > 1 else []
        title = "Lines are means. Bands span the seeds" + " and the other settings" * (len(swept) > 1) + "."
        plots[strategy] += [Plot(title, bands(rows, name, measures)) for name in swept]
    return plots


def write_sweep_report(folder: Path, table: pa.Table) -> None:
    sentences, overview = summary(table)
    caution = Notice("The more settings are tried, the more the best one's validation result flatters it.")
    write_page(
        folder, [Section("Verdict", [*sentences, caution, overview]), *map(Section._make, plots_of(table).items())]
    )
