"""The Python API: one module for each command, and the training loop that they share."""
