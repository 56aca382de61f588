"""The eta preset, with its plot saved as sweep.png. It takes the flags of `hrpm sweep`."""

from pathlib import Path

import tyro

from hrpm_jax import api
from hrpm_jax.report.sweep import plots_of


def run_preset(name, description):
    preset = api.settings(Path(__file__).parents[1] / "configs" / f"{name}.toml", out=f"runs/{name}")
    settings = tyro.cli(api.Settings, default=preset, description=description)
    next(iter(plots_of(api.sweep(settings)).values()))[0].figure.savefig(settings.out / "sweep.png")


if __name__ == "__main__":
    run_preset("sweep_eta", __doc__)
