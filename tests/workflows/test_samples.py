import pytest

from hrpm_jax.data.dataset import assemble
from hrpm_jax.errors import SettingsError
from hrpm_jax.workflows.samples import draw_samples
from hrpm_jax.workflows.study import Study
from tests.builders import book_day, dates, settings_with


def samples(late_days):
    """The window is the first 4 of 20 steps, and the recordings of `late_days` start at the fourth."""
    books = [
        book_day("A", date, [100] * 11, half_spread=1)._replace(session_steps=20, first=4 * (day in late_days))
        for day, date in enumerate(dates(10))
    ]
    return draw_samples(Study.of(settings_with(execution={"window_minutes": 2}), assemble(None, books)))


def test_recordings_that_the_window_misses_are_left_out():
    assert [sample.days.tolist() for sample in samples({2, 9})] == [[1, 3, 4, 5], [6, 7], [8]]
    with pytest.raises(SettingsError, match="miss every book"):
        samples({8, 9})
