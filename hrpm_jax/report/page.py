"""report.html: one self-contained page, made from the files of a run's folder."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from hrpm_jax.report import execution
from hrpm_jax.report import portfolio_plots as plots
from hrpm_jax.report import portfolio_tables as tables
from hrpm_jax.report.execution_plots import learning_curves
from hrpm_jax.report.figures import data_url
from hrpm_jax.report.parts import Notice, Plot, Points, Section
from hrpm_jax.report.tables import Table
from hrpm_jax.runs.folder import checkpoint_path, curve_path, executor_folder, read_evidence, read_stages
from hrpm_jax.runs.writing import replacing


def write_report(folder: Path, executor_name: str = "", compared: bool = False, caveats: Sequence[str] = ()) -> None:
    """With the name of the executor that worked it, the page covers the folder's backtest, with its `caveats`."""
    stages = read_stages(folder)
    sections = _backtest(folder, stages["allocator"], executor_name, compared) if executor_name else []
    executor = executor_folder(folder)
    trained = read_stages(executor).get("executor")
    if trained and (executor / "execution.parquet").exists():
        comparison = execution.read_comparison(executor)
        sections += [
            Section("Execution" if sections else "Verdict", execution.verdict_parts(comparison, trained)),
            *execution.detail_sections(executor, comparison, trained),
            execution.training_section(executor, comparison, trained),
        ]
    if trained and executor != folder:
        caveats = [*caveats, *(f"In the executor's own data: {line}" for line in _notes(trained))]
    write_page(folder, sections, caveats)


def write_evaluation_report(folder: Path) -> None:
    """The page of a folder in which a run's executors were scored on other books."""
    stage, comparison = read_stages(folder)["evaluation"], execution.read_comparison(folder, "evaluation")
    run = Path(stage["settings"]["executor"])
    origin = [f"The executors are those of the run {run.name}."]
    if trained := read_stages(run).get("executor"):
        origin += ["It was made from", " ".join(trained["provenance"].splitlines()[:2]).removeprefix("Your data: ")]
    sections = [
        Section("Verdict", [*execution.verdict_parts(comparison, stage), " ".join(origin)]),
        execution.monitoring_section(comparison),
        *execution.detail_sections(folder, comparison, stage),
    ]
    write_page(folder, sections)


def write_page(folder: Path, sections: list[Section], caveats: Sequence[str] = ()) -> None:
    """The sections, with what was assumed or repaired straight after any verdict, and then where the data came from."""
    stages = read_stages(folder)
    stage = stages.get("allocator") or stages.get("sweep") or stages.get("evaluation") or stages["executor"]
    notes = list(caveats or _notes(stage)) or ["Nothing in the data was dropped, repaired or assumed."]
    verdicts = sum(section.title == "Verdict" for section in sections)
    assumptions = Section("Assumptions and repairs", [Points(notes)])
    sections = [*sections[:verdicts], assumptions, *sections[verdicts:], _provenance(stage)]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hrpm_jax.report", ""), autoescape=True, trim_blocks=True
    )
    with replacing(folder / "report.html") as stream:
        stream.write(environment.get_template("page.html").render(sections=sections, data_url=data_url).encode())


def _backtest(folder: Path, stage: dict[str, Any], executor_name: str, compared: bool) -> list[Section]:
    metrics, verdicts = (pyarrow.csv.read_csv(folder / f"{name}.csv") for name in ("metrics", "verdicts"))
    equity, weights, trades = (pq.read_table(folder / f"{name}.parquet") for name in ("equity", "weights", "trades"))
    strategy, seed = (metrics[name][0].as_py() for name in ("strategy", "seed"))
    books = f"In this backtest {tables.books_traded(trades)}. {stage['executor_note']}"
    books += " Your own executor worked every order." * (executor_name != "bdq")
    generated = [] if stage["settings"]["bars"] or stage["settings"]["books"] else [Notice(stage["provenance"])]
    portfolio = stage["settings"]["portfolio"]
    curves = {
        name: [pq.read_table(curve_path(checkpoint_path(folder, name, fold))) for fold in range(portfolio["folds"])]
        for name in portfolio["learners"]
    }
    judged: list[Any] = _untrained(curves)
    if stage.get("purged_folds") and curves:
        folds = product(curves, range(portfolio["folds"]))
        evidence = {key: read_evidence(checkpoint_path(folder, *key))[0] for key in folds}
        judged = [tables.evidence_table(evidence, stage["periods_a_year"])]
    sections = [
        Section("Verdict", [*tables.verdict_sentences(verdicts), Notice(books), *generated, *judged]),
        Section(
            "Performance",
            [
                Plot(
                    "Return, net of all costs. Bands span the seeds, and lines are their means.",
                    plots.equity_curves(equity),
                ),
                Plot("Drawdown.", plots.drawdowns(equity)),
                tables.metrics_table(metrics, trades),
                "ARR is the total return over the number of years. ASR and DDR are ARR over the yearly volatility and "
                "downside deviation. MDD is the largest fall from a peak. These are the paper's definitions.",
                tables.details_table(metrics),
                tables.verdicts_table(verdicts),
            ],
        ),
        Section(
            "Holdings and costs",
            [
                Plot(f"The weights of {strategy}, seed {seed}.", plots.weights_over_time(weights, strategy, seed)),
                Plot(
                    "Its cost in each trading period. The first, which buys everything, may run off the scale.",
                    plots.costs_by_period(trades, strategy, seed),
                ),
            ],
        ),
    ]
    if compared:
        comparison = pq.read_table(folder / "comparison.parquet")
        capital = Plot("Net return against capital.", plots.return_against_capital(comparison))
        sections.append(Section("What the hierarchy adds", [tables.executors_table(comparison), capital]))
    shown = "the mean over the purged folds' held-out days" if stage.get("purged_folds") else "a line for each seed"
    learning = [
        Plot(
            f"{name}, in the first fold: {shown}, and a dot at the checkpoint chosen.",
            learning_curves(folds[0], "validation reward, %"),
        )
        for name, folds in curves.items()
    ]
    return [*sections, Section("How the allocators learned", learning)] if learning else sections


def _untrained(curves: dict[str, list[pa.Table]]) -> list[str]:
    """How many trainings, one for each seed and fold, were left at their start."""
    counts = []
    for name, folds in curves.items():
        curve = pa.concat_tables(folds)
        untrained = curve.filter(curve["chosen"])["update"].to_numpy() == 0
        if untrained.any():
            counts.append(f"{untrained.sum()} of {len(untrained)} for {name}")
    if not counts:
        return []
    return [f"A training that showed no gain on validation days is left at equal weights: {', '.join(counts)}."]


def _notes(stage: dict[str, Any]) -> list[str]:
    """A stage's provenance has a line on its source, one on its days, and then one for each note."""
    return stage["provenance"].splitlines()[2:]


def _provenance(stage: dict[str, Any]) -> Section:
    settings = stage["settings"]
    rows = [
        [name, ", ".join(Path(path).name for path in settings[name])] for name in ("bars", "books") if settings[name]
    ]
    rows += [["data fingerprint", stage["identity"]["data"]], *map(list, stage["versions"].items())]
    table = Table("run.json, beside this page, has every setting.", ["source", ""], rows)
    return Section("Data", [Notice(" ".join(stage["provenance"].splitlines()[:2])), table])
