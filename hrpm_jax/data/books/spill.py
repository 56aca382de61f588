"""Arrays parked in a temporary file, so that memory does not grow with their number."""

import math
import tempfile
import threading
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from hrpm_jax.errors import DataError


class Slot(NamedTuple):
    offset: int
    shape: tuple[int, ...]


class Spill:
    """It holds float64 arrays, and has no name on disk, so nothing is left behind."""

    def __enter__(self) -> Spill:
        self._file, self._lock, self._size = tempfile.TemporaryFile(), threading.Lock(), 0
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # `put` has reported a full disk
            self._file.close()

    def put(self, array: np.ndarray) -> Slot:
        with self._lock:
            slot = Slot(self._size, array.shape)
            try:
                self._file.seek(8 * slot.offset)
                self._file.write(np.ascontiguousarray(array, np.float64).data)
                self._file.flush()
            except OSError as error:
                raise DataError(f"{tempfile.gettempdir()} has no room for the books; set TMPDIR ({error})") from None
            self._size += array.size
        return slot

    def get(self, slot: Slot) -> np.ndarray:
        with self._lock:
            self._file.seek(8 * slot.offset)
            return np.frombuffer(self._file.read(8 * math.prod(slot.shape))).reshape(slot.shape)

    def mapped(self) -> np.ndarray:
        """Everything put so far, for `view`. The system pages it in and out, and it outlives the spill."""
        return np.asarray(np.memmap(self._file, np.float64, "r")) if self._size else np.empty(0)


def view(mapped: np.ndarray, slot: Slot) -> np.ndarray:
    return mapped[slot.offset : slot.offset + math.prod(slot.shape)].reshape(slot.shape)
