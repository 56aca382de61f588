"""An exchange's trading hours, as the moments at which a tape takes its snapshots."""

import numpy as np

from hrpm_jax.errors import SettingsError

_DAY = np.timedelta64(1, "D")


class Hours:
    """The calendar of one exchange over a range of dates. All moments are UTC microseconds."""

    def __init__(self, exchange: str, first: np.datetime64, last: np.datetime64) -> None:
        import exchange_calendars  # only raw books need it, and accelerator hosts often lack it

        margin = 31 * _DAY
        try:
            calendar = exchange_calendars.get_calendar(exchange.upper(), str(first - margin), str(last + margin))
        except exchange_calendars.errors.InvalidCalendarName:
            raise SettingsError(
                f"exchange = {exchange!r} is not a known market identifier code, such as XNYS, XTAI or XSHG"
            ) from None
        except ValueError as error:
            raise SettingsError(f"exchange = {exchange!r} has no calendar for {first} to {last}: {error}") from None
        self.zone = str(calendar.tz)
        self.dates = calendar.sessions.to_numpy().astype("datetime64[D]")
        self._moments = np.stack(
            [
                calendar.schedule[column].to_numpy("datetime64[us]")
                for column in ("open", "break_start", "break_end", "close")
            ],
            axis=1,
        )

    def session_of(self, times: np.ndarray) -> np.ndarray:
        """The index in `dates` of the first session that has not closed by each time."""
        return np.searchsorted(self._moments[:, -1], times)

    def snapshot_times(self, session: int, step_seconds: int) -> np.ndarray:
        """The open, and the end of every whole step of trading time. A lunch break is left out."""
        opening, break_start, break_end, closing = self._moments[session]
        if np.isnat(break_start):
            break_start = break_end = closing
        pause, step = break_end - break_start, np.timedelta64(step_seconds, "s")
        times = opening + step * np.arange((closing - opening - pause) // step + 1)
        return np.where(times > break_start, times + pause, times)
