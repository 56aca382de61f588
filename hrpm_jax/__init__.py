"""A high-throughput JAX trainer for HRPM. The Python API is in `hrpm_jax.api`."""
