"""Each point of a sweep as a file of settings, with the command that makes a whole run of it."""

import shlex
from pathlib import Path
from typing import Any

import pyarrow as pa
import tomli_w

from hrpm_jax import config
from hrpm_jax.runs.writing import replacing
from hrpm_jax.workflows.points import Point
from hrpm_jax.workflows.study import resolved


def with_commands(table: pa.Table, points: list[Point], out: Path, command: str) -> pa.Table:
    """Write settings/N.toml for each point, and give the sweep's rows the columns `config` and `command`."""
    usual, columns = config.to_dict(config.Settings()), {}
    (out / "settings").mkdir(exist_ok=True)
    # The values go through Arrow as the rows' did, so that they compare equal.
    keys = pa.Table.from_pylist([point.values for point in points]).to_pylist()
    for number, (point, key) in enumerate(zip(points, keys, strict=True), 1):
        values = {name: value for name, value in resolved(point.settings).items() if not name.startswith("sweep")}
        with replacing(path := out / "settings" / f"{number}.toml") as stream:
            tomli_w.dump(_without_none(values), stream)
        # TOML has no None, so where that is not the default it takes a flag.
        unset = [
            word
            for section, own in values.items()
            if isinstance(own, dict)
            for name in own
            if own[name] is None and usual[section][name] is not None
            for word in (f"--{section}.{name}".replace("_", "-"), "None")
        ]
        words = ["hrpm", command, "--config", str(path), *unset, "--out", str(out / "runs" / str(number))]
        columns[str(key)] = str(path), shlex.join(words)
    rows = [columns[str(row)] for row in table.select(list(points[0].values)).to_pylist()]
    for name, cells in zip(("config", "command"), zip(*rows, strict=True), strict=True):
        table = table.append_column(name, pa.array(cells))
    return table


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _without_none(own) if isinstance(own, dict) else own for name, own in values.items() if own is not None
    }
