"""Features from a column of your books that is named `signal`, and is positive where the price should rise.

hrpm pretrain --books my/books --exchange XNYS --data.book-columns signal \\
    --execution.features examples.column_feature:signal_features
"""

import jax.numpy as jnp


def signal_features(tape, side):
    """The signal and its last change, as [step, feature]. A sale is shown a mirrored book, so `side` turns them too."""
    signal = side * tape.extra["signal"]
    change = jnp.diff(signal, prepend=signal[0])
    return jnp.arcsinh(jnp.stack([signal, change], axis=1))  # networks learn best from inputs of about unit size
