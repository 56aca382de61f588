"""A dataset's real tapes, which go to the device only as they are needed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from hrpm_jax.data.dataset import TRAILING_DAYS, Dataset
from hrpm_jax.market.history import History
from hrpm_jax.market.recorded import to_tape, volume_so_far
from hrpm_jax.market.tape import Tape


@dataclass(frozen=True)
class Recordings:
    dataset: Dataset
    lot: float
    steps: int
    levels: int

    def stacked(self, days: np.ndarray, stocks: np.ndarray) -> Tape:
        """The tapes of these stock-days, as NumPy arrays."""
        return jax.tree.map(lambda *fields: np.stack(fields), *map(self._tape, days, stocks, strict=True))

    def onto(self, history: History, days: np.ndarray, stocks: np.ndarray, room: int = 1) -> History:
        """The history with these stock-days' tapes, and no others. Stacks of one `room` share compiled programs."""
        if not self.dataset.books:
            return history
        index = np.full(self.dataset.book_index.shape, -1, np.int32)
        index[days, stocks] = np.arange(len(days))
        if not len(days):
            days, stocks = np.nonzero(self.dataset.book_index == 0)
        rows = np.minimum(np.arange(max(room, len(days))), len(days) - 1)
        tapes = jax.tree.map(lambda field: field[rows], self.stacked(days, stocks))
        return replace(history, recorded=jax.device_put(tapes), recorded_index=jax.device_put(index))

    def _tape(self, day: int, stock: int) -> Tape:
        data, index = self.dataset, self.dataset.book_index[day, stock]
        usual_lots = (data.usual_volume[day, stock] or 1.0) / self.lot
        book = data.books[index]
        tape = to_tape(
            book,
            data.book_basis[index],
            usual_lots,
            data.volatility[day, stock],
            self.lot,
            self.steps,
            self.levels,
        )
        earlier = data.book_index[:day, stock]
        whole_days = earlier[self._is_whole[earlier]][-TRAILING_DAYS:]
        curves: list[Any] = [
            tape.profile,
            *map(self._volume_curve, whole_days),
        ]  # an even day, so that a profile starts out smooth
        fields: dict[str, Any] = {
            "profile": np.mean(curves[-TRAILING_DAYS:], axis=0, dtype=np.float32),
            "stock": np.int32(stock),
            "extra": {name: self._over_session(values, book.first) for name, values in book.extra.items()} or None,
        }
        return tape._replace(**fields)

    def _over_session(self, values: np.ndarray, first: int) -> np.ndarray:
        """A column of the user's own. It is 0 until it has a value, and its last is held after the recording."""
        known = np.append(np.zeros(first), np.nan_to_num(values))
        return known.take(np.arange(self.steps + 1), mode="clip").astype(np.float32)

    @cached_property
    def _is_whole(self) -> np.ndarray:
        """For each book, and last for none."""
        books = self.dataset.books
        return np.array(
            [
                *(
                    each.trades is not None and len(each.trades) > 0 and len(each.tradable_rows) > 0.9 * self.steps
                    for each in books
                ),
                False,
            ]
        )

    def _volume_curve(self, index: int) -> np.ndarray:
        traded = volume_so_far(self.dataset.books[index], self.steps)
        return traded / traded[-1]
