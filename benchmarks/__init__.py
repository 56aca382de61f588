"""Measurements behind the figures in docs/. Run each as `python -m benchmarks.NAME`."""

from hrpm_jax import runtime

runtime.configure(cache=False)
