"""`python -m hrpm_jax.pretrain` is `hrpm pretrain`."""

import sys

from hrpm_jax.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["pretrain", *sys.argv[1:]]))
