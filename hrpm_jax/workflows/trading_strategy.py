"""One of a run's strategies as it stands after the run's last day, with none of the run's data at hand."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.desk import FORECASTING
from hrpm_jax.allocation.forecast import Forecast
from hrpm_jax.allocation.own_parts import own_allocators
from hrpm_jax.allocation.portfolio import Allocator, past_at
from hrpm_jax.config import OrdersSettings, Settings
from hrpm_jax.data.split import Split
from hrpm_jax.errors import RunError, SettingsError
from hrpm_jax.market.bars import Bars
from hrpm_jax.market.history import History
from hrpm_jax.workflows.allocators import (
    LEARNERS,
    RESERVED,
    all_rules,
    job_of,
    load_trained,
    saved_forecasts,
)
from hrpm_jax.workflows.comparison import check_name, require_numbers
from hrpm_jax.workflows.latest_bars import LatestBars
from hrpm_jax.workflows.trained import own_behaviour


def trading_strategy(
    given: OrdersSettings, settings: Settings, stage: dict[str, Any], history: History, own: Mapping[str, Allocator]
) -> tuple[Allocator, str]:
    """The strategy, and a sentence on which it is. One that is fitted is from the last fold."""
    name, columns, ridges = given.strategy, history.bars.extra.shape[-1], saved_forecasts(stage)
    own_behaviour(settings, columns, stage)
    if name in settings.portfolio.learners:
        return _learned(given, settings, stage, history)
    for each in own:
        check_name(each, RESERVED)
    require_numbers(own)
    rules = all_rules(settings, ridges[-1] if ridges else Forecast.blank(0))
    rules |= (own := {**own_allocators(settings.portfolio, columns), **own})
    if name not in rules:
        raise SettingsError(f"strategy must be one of {', '.join([*settings.portfolio.learners, *rules])}")
    if name in FORECASTING and name not in own and not ridges:
        raise RunError(f"{given.run}: was made before there was {name}; `hrpm refit` makes a run that has its forecast")
    return rules[name], f"The strategy is {name}."


def _learned(
    given: OrdersSettings, settings: Settings, stage: dict[str, Any], history: History
) -> tuple[Allocator, str]:
    split = Split(range(len(history.bars.age)), range(0), range(0))
    learner = LEARNERS[given.strategy][0].of(
        settings, Arena.of(settings.portfolio, history, CurveBroker.costless(), split)
    )
    fold, folds = settings.portfolio.folds - 1, stage.get("purged_folds", 0)
    job = job_of(settings, given.strategy, fold, stage["identity"], folds, [learner], [])
    trained, seeds = load_trained(job), job.course.seeds
    if given.seed is not None and given.seed not in seeds:
        raise SettingsError(f"seed = {given.seed}, but the run's seeds are {seeds[0]} to {seeds[-1]}")
    place = int(trained.curve.chosen_score.argmax()) if given.seed is None else seeds.index(given.seed)
    origin = f"The strategy is {given.strategy}, seed {seeds[place]}"
    if folds:
        tilt = trained.evidence[0].tilt
        origin += (
            f". Its evidence gives it {tilt:.0%} of the portfolio"
            + ", and the rest is equal weights" * (tilt < 1)
            + "."
        )
    else:
        origin += ", the best on validation days" * (given.seed is None)
        gained = trained.curve.chosen[place]
        origin += "." if gained else ". Its training showed no gain there, so it holds about equal weights."
    return jax.tree.map(lambda field: field[place], job.allocators(trained)), origin


def memory_of(
    allocator: Allocator, latest: LatestBars, history: History, stage: dict[str, Any], period: int
) -> tuple[Any, str]:
    """What a strategy remembers, from deciding again on earlier days, and a sentence on that if it has a memory.

    Where the bars reach back far enough, those are the backtest's days, so that it goes on where that ended.
    """
    dates, memory = latest.dataset.dates[:-1], allocator.begin(len(latest.dataset.symbols))
    if not jax.tree.leaves(memory):
        return memory, ""
    last = len(dates) - 1
    first = int(np.searchsorted(dates, np.datetime64(stage["identity"]["test days"][:10])))
    if not allocator.lookback - 1 <= first < last:
        first = last - max(last - allocator.lookback + 1, 0) // period * period
    note = f" Its memory is from deciding every {period} days since {dates[first]}."
    return _replay(allocator, history.bars, np.arange(first, last, period)), note


@jax.jit
def _replay(allocator: Allocator, bars: Bars, days: jax.Array) -> Any:
    """Each decision is shown the last one's target as its weights."""

    def step(carried: tuple[Any, jax.Array], day: jax.Array) -> tuple[Any, None]:
        return allocator.decide(carried[0], past_at(bars, day, allocator.lookback), carried[1]), None

    stocks = bars.age.shape[1]
    return jax.lax.scan(step, (allocator.begin(stocks), jax.nn.one_hot(0, stocks + 1)), days)[0][0]
