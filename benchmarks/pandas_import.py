"""`python benchmarks/pandas_import.py BOOKS OUT`: the baseline of `importing`, as a pandas user would write it."""

import sys
from pathlib import Path

import exchange_calendars
import pandas as pd

if __name__ == "__main__":
    calendar, step = exchange_calendars.get_calendar("XTAI", start="2020-01-01"), pd.Timedelta(seconds=30)
    levels = [f"{side}{level}" for side in ("BP", "BV", "SP", "SV") for level in range(1, 6)]
    for path in sorted(Path(sys.argv[1]).glob("*.csv*")):
        rows = pd.read_csv(path)
        milliseconds = rows["time"] // 10**7 * 3_600_000 + rows["time"] // 10**5 % 100 * 60_000 + rows["time"] % 10**5
        rows["at"] = (pd.to_datetime(rows["date"]) + pd.to_timedelta(milliseconds, "ms")).dt.tz_localize("Asia/Taipei")
        for date, day in rows.groupby("date"):
            day = day[day["at"].between(*calendar.session_open_close(date))].sort_values("at", kind="stable")
            day = day.assign(snapshot=day["at"].dt.ceil(step), traded=day["volume"].diff())
            sound = day[
                (day[["BP1", "BP2", "SP1", "SP2"]] > 0).any(axis=1) & ~((day["BP1"] >= day["SP1"]) & (day["SP1"] > 0))
            ]
            tape = sound.drop_duplicates("snapshot", keep="last").set_index("snapshot")[levels].asfreq(step, "ffill")
            trades = day[day["traded"] > 0].groupby(["snapshot", "lastPx"], as_index=False)["traded"].sum()
            out = Path(sys.argv[2], path.name.split("_")[0], f"{date}.parquet")
            out.parent.mkdir(parents=True, exist_ok=True)
            tape.to_parquet(out, compression="zstd")
            trades.to_parquet(out.with_suffix(".trades"), compression="zstd")
