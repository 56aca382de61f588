"""`python -m hrpm_jax.pretrain` is `hrpm pretrain`."""

import sys

from hrpm_jax.cli import run_and_exit

if __name__ == "__main__":
    run_and_exit(["pretrain", *sys.argv[1:]])
