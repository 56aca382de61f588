"""`python -m hrpm_jax` is `hrpm`."""

from hrpm_jax.cli import run_and_exit

run_and_exit()
