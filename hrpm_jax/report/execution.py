"""The executor's verdict and results, for the terminal and for the page."""

import json
import textwrap
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hrpm_jax.data.tables.files import reading
from hrpm_jax.report import execution_plots as plots
from hrpm_jax.report import execution_tables as tables
from hrpm_jax.report.console import say, show_table
from hrpm_jax.report.execution_verdict import Comparison, verdict_of
from hrpm_jax.report.parts import Headline, Notice, Part, Plot, Points, Section
from hrpm_jax.report.rule_tables import rule_tables
from hrpm_jax.report.scores import MARKOUT, Scores
from hrpm_jax.report.tables import duration, percent
from hrpm_jax.runs.folder import DEPLOYMENT

_COLUMNS = 80


def show_execution(execution: pa.Table, deployment: dict | None, days: str = "test") -> None:
    """Print the verdict, and a row for each executor over all sizes."""
    comparison = Comparison.of(Scores.of(execution), deployment, days)
    verdict, table = verdict_of(comparison), tables.summary_table(comparison)
    say(f"\n{_wrapped(verdict.headline)}")
    for sentence in (*verdict.cautions, *verdict.sentences):
        say(_wrapped(sentence, "- "))
    show_table(_wrapped(table.title), table.header, table.rows, width=_COLUMNS)


def _wrapped(text: str, bullet: str = "") -> str:
    return textwrap.fill(text, _COLUMNS, initial_indent=bullet, subsequent_indent=" " * len(bullet))


def read_deployment(folder: Path) -> dict[str, Any] | None:
    """Runs of formats 1 and 2 have none."""
    if not (path := folder / DEPLOYMENT).exists():
        return None
    with reading(path):
        return json.loads(path.read_bytes())


def read_comparison(folder: Path, days: str = "test") -> Comparison:
    return Comparison.of(Scores.of(pq.read_table(folder / "execution.parquet")), read_deployment(folder), days)


def verdict_parts(comparison: Comparison, stage: dict[str, Any]) -> list[Part]:
    """`stage` is the one in `run.json` that scored the executors."""
    verdict, settings = verdict_of(comparison), stage["settings"]
    generated = [] if settings["bars"] or settings["books"] else stage["provenance"].splitlines()[:1]
    horizon = tables.horizons(settings["data"]["step_seconds"])[MARKOUT]
    return [
        Headline(verdict.headline, verdict.tone),
        *map(Notice, [*verdict.cautions, *generated]),
        Points(verdict.sentences),
        tables.summary_table(comparison),
        f"{_names(comparison)} Shortfall is the average price against the mid at the start: what the trader pays, but "
        f"noisy. Markout is each fill against the mid {horizon} later, which is steadier. Both include the pace charge "
        "and any maker and taker fees, and leave out commission and the size charge. The rules were tuned for each "
        "size on training and validation days.",
    ]


def _names(comparison: Comparison) -> str:
    if not comparison.deployment:
        return "bdq is the learned executor."
    meanings = {
        "bdq": "bdq is what each seed would deploy: its network, or pegged if that showed no gain on validation days.",
        "bdq_deployed": "bdq_deployed is what the run deploys: the networks that did show one, working together.",
        "bdq_rejected": "bdq_rejected is the fully trained networks that validation did not favour.",
    }
    return " ".join(meaning for name, meaning in meanings.items() if name in comparison.scores.executors)


def detail_sections(folder: Path, comparison: Comparison, stage: dict[str, Any]) -> list[Section]:
    step_seconds = stage["settings"]["data"]["step_seconds"]
    sections = [
        Section("Execution by stock", tables.stock_parts(comparison)),
        Section("Execution by size", [tables.sizes_table(comparison)]),
        Section("Markout by horizon", [tables.horizons_part(comparison, step_seconds)]),
        Section("The risk of a single order", [tables.risk_table(comparison)]),
        Section("Messages", [tables.messages_part(comparison)]),
    ]
    if (folder / "rules.parquet").exists():
        about = (
            "These choices had the lowest markout on the run's training and validation days. Sizes are shares of daily "
            f"volume, and a step is {duration(step_seconds)}. The band is how far fills may stray from the schedule."
        )
        sections.append(Section("The tuned rules", [about, *rule_tables(pq.read_table(folder / "rules.parquet"))]))
    return sections


def monitoring_section(comparison: Comparison) -> Section:
    scores, network = comparison.scores, comparison.network
    rule = "pegged" if "pegged" in scores.executors else comparison.rule
    title = (
        f"The saving of {network} on {rule}, as each day's mean over its orders and the seeds, and as the running sum "
        f"of those means; {comparison.books}. A line that keeps falling shows that the network costs more."
    )
    return Section("Day by day", [Plot(title, plots.daily_savings(scores, network, rule))])


def training_section(folder: Path, comparison: Comparison, stage: dict[str, Any]) -> Section:
    curve, policy, episodes = (
        pq.read_table(folder / f"{name}.parquet") for name in ("executor_curve", "policy", "episodes")
    )
    size = f"{percent(policy['size_adv'][0].as_py())} of daily volume"
    measure = "cost by your reward" if stage["settings"]["execution"].get("reward") else "markout"
    return Section(
        "How the executor learned and trades",
        [
            stage["provenance"].splitlines()[0],
            Plot(
                "Learning, a line for each seed. The dot is the checkpoint chosen.",
                plots.learning_curves(curve, f"validation {measure}, bp", sign=-1),
            ),
            Plot(
                f"The deployed policy over time and quantity left: the mean size sent, for orders of {size} on test "
                f"days; {comparison.books}.",
                plots.policy_grid(policy),
            ),
            Plot(
                f"Orders of {size}, on the first and last of the test tapes. A dot's area is its fill's size.",
                plots.example_episodes(episodes),
            ),
        ],
    )
