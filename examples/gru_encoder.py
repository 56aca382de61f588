"""A recurrent market encoder: hrpm pretrain --execution.encoder examples.gru_encoder:GruEncoder"""

import flax.linen as nn


class GruEncoder(nn.Module):
    width: int = 8
    lookback: int = 4
    """The steps of features that it is shown."""

    @nn.compact
    def __call__(self, window):
        """From one step's [lookback, feature] window, the latest row last, to a vector."""
        return nn.RNN(nn.GRUCell(self.width), unroll=self.lookback)(window)[-1]
