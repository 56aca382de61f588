"""The moments at which a tape shows the book. Times are microseconds of trading time since the open."""

from typing import NamedTuple

import numpy as np

from hrpm_jax.config import DataSettings
from hrpm_jax.data.books.clocks import SECOND


class Sampling(NamedTuple):
    """A row at every decision and, with a latency, a second one where that decision's order arrives."""

    step: int
    latency: int = 0

    @staticmethod
    def of(step_seconds: int, latency_ms: int) -> Sampling:
        return Sampling(step_seconds * SECOND, latency_ms * 1000)

    @staticmethod
    def asked_for(settings: DataSettings) -> Sampling:
        return Sampling.of(settings.step_seconds, settings.latency_ms)

    @property
    def rows_per_step(self) -> int:
        return 2 if self.latency else 1

    def times(self, rows: np.ndarray) -> np.ndarray:
        steps, arrivals = np.divmod(rows, self.rows_per_step)
        return steps * self.step + arrivals * self.latency

    def rows(self, times: np.ndarray) -> np.ndarray:
        """The first row at or after each time."""
        steps = -(-times // self.step)
        return 2 * steps - (times <= (steps - 1) * self.step + self.latency) if self.latency else steps

    def serves(self, other: Sampling) -> bool:
        """Whether it has a row at every moment at which the other has."""
        return other.step % self.step == 0 and other.latency % self.step in (0, self.latency)
