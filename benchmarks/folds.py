"""The executor against the rules on held-out blocks of days.

`walk-forward` trains on the days before each of the last blocks of the training and validation days, and
never touches the test days. `blocks` holds out each block of all the days in turn, for small data sets. The rows are
kept in `--out`, and `--pool` takes several such folders, one for each market, and gives their mean instead.
"""

import tempfile
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tyro

from hrpm_jax.config import Settings
from hrpm_jax.report.console import say, show_table
from hrpm_jax.report.scores import MARKOUT, RULES, SHORTFALL, Scores
from hrpm_jax.report.tables import execution_table
from hrpm_jax.workflows.comparison import compare_executors
from hrpm_jax.workflows.executor import train_executor
from hrpm_jax.workflows.samples import draw_samples
from hrpm_jax.workflows.saved_executor import read_executor
from hrpm_jax.workflows.study import Study

ROWS = "held_out.parquet"


def fold_days(study, scheme, folds):
    """Each fold's training, validation and held-out days. Validation is the last fifth of the rest."""
    days = np.flatnonzero(study.dataset.tradable.any(axis=1))
    if scheme == "walk-forward":
        days = days[days < study.split.test.start]
    for held in np.array_split(days[len(days) // 2 :] if scheme == "walk-forward" else days, folds):
        rest = days[days < held[0]] if scheme == "walk-forward" else np.setdiff1d(days, held)
        yield *np.split(rest, [round(0.8 * len(rest))]), held


def held_out(study, scheme, folds):
    tables = []
    for parts in fold_days(study, scheme, folds):
        with tempfile.TemporaryDirectory() as folder:
            fold = replace(study, settings=replace(study.settings, out=Path(folder)))
            samples = draw_samples(fold, parts)
            train_executor(fold, samples)
            saved = read_executor(Path(folder))
            networks = {"bdq": saved.networks["bdq"], "deployed": {study.settings.seed: saved.executor}}
            tables.append(compare_executors(saved._replace(networks=networks), samples.test))
    return pa.concat_tables(tables).sort_by("seed")


def gaps_to_best_rule(execution):
    """The rule that was best in hindsight, and by how much more the network cost, in markout and in shortfall."""
    scores = Scores.of(execution)
    best = min(RULES, key=lambda name: scores.mean(name, MARKOUT))
    return best, np.array([scores.saving(best, "bdq", column) for column in (MARKOUT, SHORTFALL)])


def say_gaps(rule, gaps):
    for column, (mean, low, high) in zip(("markout", "shortfall"), gaps, strict=True):
        say(f"bdq less {rule}, {column}: {mean:+.2f} [{low:+.2f}, {high:+.2f}]")


def summarise(execution):
    rows = execution.group_by(["executor", "seed"], use_threads=False).aggregate([(MARKOUT, "mean")]).to_pylist()
    for name in dict.fromkeys(row["executor"] for row in rows):
        seeds = [row[f"{MARKOUT}_mean"] for row in rows if row["executor"] == name]
        say(f"Markout of {name}: {np.mean(seeds):.2f}" + f", by seed {np.round(seeds, 2)}" * (len(seeds) > 1))
    say_gaps(*gaps_to_best_rule(execution))


def pool(folders):
    """Markets weigh alike and are independent, so their intervals add in squares."""
    gaps = np.array([gaps_to_best_rule(pq.read_table(folder / ROWS))[1] for folder in folders])
    mean, reach = gaps[..., 0].mean(axis=0), np.linalg.norm(gaps[..., 2] - gaps[..., 0], axis=0) / len(gaps)
    say_gaps("each market's best rule", zip(mean, mean - reach, mean + reach, strict=True))


@dataclass(frozen=True)
class Arguments(Settings):
    scheme: Literal["walk-forward", "blocks"] = "walk-forward"
    folds: int = 3
    pool: tuple[Path, ...] = ()
    out: Path = Path("runs/folds")


if __name__ == "__main__":
    arguments = tyro.cli(Arguments, description=__doc__)
    settings = Settings(**{field.name: getattr(arguments, field.name) for field in fields(Settings)})
    if arguments.pool:
        pool(arguments.pool)
    else:
        execution = held_out(Study.open(settings), arguments.scheme, arguments.folds)
        settings.out.mkdir(parents=True, exist_ok=True)
        pq.write_table(execution, settings.out / ROWS)
        show_table(*execution_table(execution, "held-out"))
        summarise(execution)
