"""`python -m hrpm_jax` is `hrpm`."""

from hrpm_jax.cli import main

raise SystemExit(main())
