"""A generated market whose true drift is known, and a strategy's expected growth in it, which has no luck in it."""

import contextlib
import io
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from flax import struct

from hrpm_jax import api
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.desk import top
from hrpm_jax.data.builtin import bars_from_returns, slow_signals
from hrpm_jax.runs.folder import read_stages
from hrpm_jax.workflows.allocators import schedule_of

COLUMNS = ("a", "b", "c", "d")
OWN_VOLATILITY, COMMON_VOLATILITY = 0.02, 0.01


class Market(NamedTuple):
    bars: pa.Table
    drift: np.ndarray
    """[day, stock]: the expected return of each day, which the last close's signal sets."""
    column: int
    """The one that holds the signal. The others are alike, and mean nothing."""

    @staticmethod
    def of(seed, half_life=20, worth=4e-4, stocks=100, days=3600):
        """A standard deviation of the signal is `worth` so much a day."""
        rng = np.random.default_rng(seed)
        signals, column = slow_signals(rng, half_life, days + 1, stocks, len(COLUMNS)), seed % len(COLUMNS)
        drift = 3e-4 + worth * signals[:-1, :, column]
        noise = rng.normal(0, COMMON_VOLATILITY, (days, 1)) + rng.normal(0, OWN_VOLATILITY, (days, stocks))
        bars = bars_from_returns(drift + noise - (OWN_VOLATILITY**2 + COMMON_VOLATILITY**2) / 2, seed)
        for place, name in enumerate(COLUMNS):
            bars = bars.append_column(name, [signals[1:, :, place].T.ravel()])
        return Market(bars, drift, column)

    def settings(self, folder, **changes):
        """Those of a run on this market in `folder`."""
        data = api.DataSettings(extra_columns=COLUMNS)
        if not (path := folder / "bars.parquet").exists():
            with quiet():
                api.import_bars(self.bars, path, data)
        return api.settings(**{"bars": path, "out": folder / "run", "data": {"extra_columns": COLUMNS}} | changes)

    def expected_growth(self, trained):
        """By strategy: a year's expected log growth on test days less ucrp's, net of costs, and a year's turnover.

        Holdings and costs are those of the ledger, on the executor's cost curves. Each day's return is the true drift.
        """
        study, schedule = trained.study, schedule_of(trained.study)
        curves = CurveBroker.fitted(
            np.array(read_stages(study.settings.out)["allocator"]["cost_curves"]), np.float32(0.5)
        )
        record, days, trading = trained.record(curves), np.array(schedule.days), schedule.trading_days
        values, prices = record.value.to_host(), study.dataset.prices * study.settings.market.lot
        lots, notional = record.trades.lots.sum(axis=2), record.trades.notional.to_host().sum(axis=2)
        bought = np.zeros((len(days), *lots.shape[1:]))
        bought[trading - days[0]] = lots
        # A day's trades are held for half of it.
        weights = (bought.cumsum(axis=0) - bought / 2)[1:] * prices[days[:-1], None, :, 3] / values[:-1, :, None]
        risk = OWN_VOLATILITY**2 * (weights**2).sum(axis=2) + COMMON_VOLATILITY**2 * weights.sum(axis=2) ** 2
        growth = ((weights * self.drift[days[1:], None]).sum(axis=2) - risk / 2).sum(axis=0)
        spread = (notional - lots * prices[trading][:, None][..., [0, 3]].mean(axis=-1)).sum(axis=2)
        charges = (record.commission.to_host() + record.trades.impact).sum(axis=(2, 3))
        worth, years = values[trading - days[0] - 1], (len(days) - 1) / study.days_a_year
        net = (growth - ((spread + charges) / worth).sum(axis=0)) / years
        turnover, names = (np.abs(notional).sum(axis=2) / worth).sum(axis=0) / years, np.array(trained.runs)[:, 0]
        return {
            name: (net[names == name].mean() - net[names == "ucrp"][0], turnover[names == name].mean())
            for name in trained.allocators
        }


@struct.dataclass
class KnowingRule(api.Memoryless):
    """The top k by the true signal, each kept while it is among the top `kept`."""

    column: int
    count: int
    kept: float
    levels: bool
    """Whether every decision goes back to equal weights. If not, only what is sold pays for what is bought."""
    lookback = 1

    def decide(self, memory, past, weights):
        held = weights[1:] > 1e-4
        chosen = top(past.extra[:, self.column], past.eligible, held, self.count, self.kept / self.count)
        staying, new = jnp.where(chosen & held, weights[1:], 0), chosen & ~held
        amounts = jnp.where(new, (1 - staying.sum()) / new.sum().clip(1), staying)
        return memory, api.in_proportion(jnp.where(self.levels, chosen, amounts), past, weights)


def quiet():
    return contextlib.redirect_stdout(io.StringIO())
