"""report.html: one self-contained page, made from the files of a run's folder."""

from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pyarrow.parquet as pq
from matplotlib.figure import Figure

from hrpm_jax.report import execution_plots
from hrpm_jax.report.figures import data_url
from hrpm_jax.report.tables import Table, execution_table
from hrpm_jax.runs.folder import read_stages
from hrpm_jax.runs.writing import replacing


class Plot(NamedTuple):
    title: str
    figure: Figure


class Notice(NamedTuple):
    notice: str


class Section(NamedTuple):
    title: str
    parts: list[str | Notice | Plot | Table]


def write_report(folder: Path) -> None:
    stages = read_stages(folder)
    sections = [_execution(folder)] if (folder / "execution.parquet").exists() else []
    sections.append(_provenance(stages))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hrpm_jax.report", ""), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("page.html").render(sections=sections, data_url=data_url)
    with replacing(folder / "report.html") as stream:
        stream.write(page.encode())


def _execution(folder: Path) -> Section:
    execution, curve, policy, episodes = (
        pq.read_table(folder / f"{name}.parquet") for name in ("execution", "executor_curve", "policy", "episodes")
    )
    size = f"{policy['size_adv'][0].as_py() * 100:g}% of daily volume"
    return Section(
        "Execution",
        [
            "bdq is the learned executor. Shortfall is the average price against the mid at the start: what the "
            "trader pays, but noisy. Markout is each fill against the mid five minutes later, which is steadier. "
            "Both include the pace charge, and leave out commission and the size charge. The rules were tuned "
            "for each size on training and validation days.",
            execution_table(execution),
            Plot(
                "Learning, a line for each seed. The dot is the checkpoint chosen.",
                execution_plots.learning_curves(curve, "validation markout, bp", sign=-1),
            ),
            Plot(
                f"The policy over time and quantity left: the mean size sent, for orders of {size} on test days.",
                execution_plots.policy_grid(policy),
            ),
            Plot(
                f"Orders of {size}, on the first and last of the test tapes. A dot's area is its fill's size.",
                execution_plots.example_episodes(episodes),
            ),
        ],
    )


def _provenance(stages: dict[str, Any]) -> Section:
    stage = stages.get("allocator") or stages["executor"]
    settings = stage["settings"]
    rows = [
        [name, ", ".join(Path(path).name for path in settings[name])] for name in ("bars", "books") if settings[name]
    ]
    rows += [["data fingerprint", stage["identity"]["data"]], *map(list, stage["versions"].items())]
    table = Table("run.json, beside this page, has every setting.", ["source", ""], rows)
    return Section("Data", [Notice(stage["provenance"]), table])
