"""Reading, checking and storing market data, without JAX."""
