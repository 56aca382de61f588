"""Every setting, with its default and its valid range. Each is a TOML key and a command-line flag."""

import codecs
import dataclasses
import datetime
import hashlib
import json
import re
import tomllib
import zoneinfo
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from hrpm_jax.errors import SettingsError

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=10**8)]
Width = Annotated[int, Field(ge=1, le=4096)]
_IMPORT_PATH = r"^[\w.]+:[\w.]+(\(.*\))?$"
ImportPath = Annotated[str, Field(pattern=_IMPORT_PATH, max_length=2000)]
Sizes = Annotated[
    tuple[Annotated[float, Field(gt=0, le=1)], ...],
    Field(min_length=1, max_length=64),
    AfterValidator(lambda sizes: tuple(sorted(set(sizes)))),
]


def _listed(value: Any) -> str:
    return f"[{','.join(map(_listed, value))}]" if isinstance(value, list) else str(value)


def _pairs(value: Any) -> Any:
    """A TOML table, as the NAME=VALUE words that the flag takes."""
    if not isinstance(value, Mapping):
        return value
    words = []
    for name, each in value.items():
        if isinstance(each, Mapping):
            words += [f"{name}.{word}" for word in _pairs(each)]
        else:
            words.append(f"{name}={_listed(each)[1:-1] if isinstance(each, list) else each}")
    return words


Pairs = Annotated[tuple[Annotated[str, Field(pattern=r"^[^=]+=.+")], ...], BeforeValidator(_pairs)]


def by_name(pairs: Sequence[str]) -> dict[str, str]:
    named = {name.strip(): value.strip() for name, _, value in (pair.partition("=") for pair in pairs)}
    if len({name.casefold() for name in named}) < len(pairs):
        raise ValueError("a name is given twice")
    return named


def _caps(pairs: tuple[str, ...]) -> tuple[str, ...]:
    if not all(0 <= float(cap) <= 10 for cap in by_name(pairs).values()):
        raise ValueError("a cap is a fraction of the portfolio, such as 0.1")
    return pairs


def _named_paths(pairs: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(r"\w+", name) and re.match(_IMPORT_PATH, path) for name, path in by_name(pairs).items()):
        raise ValueError("each must be NAME=MODULE:CLASS, with a name of letters, digits and underscores")
    return pairs


def _not_one(folds: int) -> int:
    if folds == 1:
        raise ValueError("one fold would leave no days to train on")
    return folds


def _paths(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


def _known_zone(name: str) -> str:
    if name not in zoneinfo.available_timezones():
        raise ValueError("it is not a time zone such as UTC or Asia/Shanghai")
    return name


def _known_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("it is not an encoding such as utf-8, big5 or cp949") from None


class _Section:
    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class DataSettings(_Section):
    """How raw files are read."""

    step_seconds: Annotated[int, Field(ge=1, le=3600)] = 30
    """Seconds between the executor's decisions. Imported tapes serve any multiple of their own step."""
    latency_ms: Annotated[int, Field(ge=0, le=3_600_000)] = 0
    """Milliseconds from the book that a decision sees to the one that its order meets. Tapes are imported with it."""
    levels: Annotated[int, Field(ge=1, le=50)] = 10
    """The most book levels kept on each side."""
    format: str | None = None
    """The vendor's layout, such as tdx or binance_klines, for files whose header does not show it."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    """The encoding of text files, such as big5 or cp949, if it is not UTF-8, UTF-16, GB18030 or cp1252."""
    keep: Pairs = ()
    """Keep only the rows of one venue, board or series, as COLUMN=VALUE, such as SERIES=EQ. A column may repeat."""
    columns: Pairs = ()
    """Your own column names, each as OURS=YOURS, such as close=Last. In books, {} stands for a level's number."""
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    """How to read dates such as 01/02/2024 when the file itself does not show it."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, when the file itself does not show it."""
    timezone: Annotated[str, AfterValidator(_known_zone)] | None = None
    """The zone of books' times that have no offset, and the one in which bars that have an offset are dated."""
    longest_gap_minutes: Positive = 10.0
    """A recording of books with no row for longer than this has a hole, in which nothing can be traded."""
    splits: Path | None = None
    """A table of splits to apply to raw bars: symbol, date (the first day at the new price), ratio (new to old)."""
    prices: Literal["traded", "adjusted"] | None = None
    """Whether the bars' prices are as traded or already adjusted, where the other columns contradict their layout."""
    volume_unit: Positive | None = None
    """Shares in one unit of the bars' volume, such as 100 for lots. None is the layout's, or else 1."""
    turnover_unit: NonNegative | None = None
    """Currency in one unit of the bars' turnover, such as 1000. None is the layout's, or else 1. 0 leaves it out."""
    answers: Path | None = None
    """A table that answers doubtful bars and jumps: symbol, date, answer. `hrpm import bars` writes one to fill in."""
    real_moves: tuple[str, ...] = ()
    """Jumps that look like unadjusted splits but really happened, each as SYMBOL:YYYY-MM-DD, or SYMBOL, or all."""
    bad_bars: Literal["refuse", "drop"] = "refuse"
    """What to do with a bar that cannot be right, such as one outside its own range. A dropped day is not traded."""
    assumed_turnover: Positive = 1e8
    """The value traded in a day, for bars that have no volume."""
    extra_columns: Annotated[tuple[str, ...], Field(max_length=256)] = ()
    """Other columns of the bars, such as fundamentals, for the learned allocators to see as of each close."""
    book_columns: Annotated[tuple[str, ...], Field(max_length=64)] = ()
    """Other columns of the books, such as a signal, for your own features and executors to see as of each step."""

    def __post_init__(self) -> None:
        if self.latency_ms >= 1000 * self.step_seconds > 0:
            raise SettingsError(
                f"data.latency_ms = {self.latency_ms} must be shorter than a step of {self.step_seconds} seconds"
            )


@dataclass(frozen=True)
class SplitSettings(_Section):
    """Training, validation and test days. By default they are the first 60%, next 15% and last 25%."""

    start: datetime.date | None = None
    """The first training day."""
    train_end: datetime.date | None = None
    """The last training day."""
    validation_end: datetime.date | None = None
    """The last validation day."""
    end: datetime.date | None = None
    """The last test day."""
    test: bool = True
    """Whether any days are kept for testing. `hrpm refit` keeps none."""


@dataclass(frozen=True)
class MarketSettings(_Section):
    """Charges and trading rules."""

    commission: Annotated[float, Field(ge=0, le=0.1)] = 0.002
    """Fraction of the notional, paid on buys and on sells."""
    sales_tax: Annotated[float, Field(ge=0, le=0.1)] = 0.0
    """Fraction of the notional, paid on sells only."""
    maker_fee: Annotated[float, Field(ge=-0.01, le=0.01)] = 0.0
    """Fraction of the notional, paid beside the commission on fills that rested. A rebate is negative."""
    taker_fee: Annotated[float, Field(ge=-0.01, le=0.01)] = 0.0
    """The same on fills that crossed the spread."""
    tick: Positive | None = None
    """The price step of simulated books, in the bars' units. None reads it from each stock's recent prices."""
    price_limit: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The largest daily move allowed, as a fraction of the last close. Simulated books obey it."""
    max_participation: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The most that a portfolio trades of a stock in a day, as a share of that day's volume."""
    same_day_sales: bool = True
    """Whether shares may be sold on the day on which they were bought. In China they may not."""
    delisting_return: Annotated[float, Field(ge=-1, le=0)] = 0.0
    """The return from its last close at which a stock whose data end leaves the portfolio. -1 is a total loss."""
    shorting: bool = False
    """Allow short positions, which only dueling_dqn takes."""
    borrow_fee: Fraction = 0.01
    """A year's fee on the value sold short."""
    gross_exposure: Annotated[float, Field(ge=1, le=10)] = 1.0
    """The cap on longs plus shorts, over the portfolio's value."""
    lot: Annotated[int | float, Field(ge=1e-9, le=10**8)] = 1
    """Shares in a lot. Orders are whole lots. It is a fraction where sizes are, as for coins."""
    pace_charge: NonNegative = 1.0
    """Step volatilities paid per share for taking all of a step's usual volume. 0 turns it off."""
    size_charge: NonNegative = 0.5
    """Daily volatilities paid per share on an order of a day's volume (square-root law). 0 turns it off."""
    session_minutes: Annotated[int, Field(ge=1, le=1440)] = 390
    """Length of a simulated trading day. Real books bring their own."""

    @property
    def highest_exchange_fee(self) -> float:
        return max(self.maker_fee, self.taker_fee, 0)


@dataclass(frozen=True)
class ReplaySettings(_Section):
    """The replay learner, which `execution.learner = "replay"` selects."""

    updates: Count = 20_000
    """Gradient steps. Each follows one step of every episode in flight."""
    learning_rate: Positive = 7e-4
    """Adam's peak step size."""
    episodes: Annotated[int, Field(ge=1, le=2**16)] = 128
    """Episodes in flight."""
    batch: Annotated[int, Field(ge=1, le=2**16)] = 512
    """Transitions in a gradient step."""
    capacity: Annotated[int, Field(ge=1, le=2**24)] = 2**17
    """Transitions kept."""
    epsilon: Fraction = 0.03
    """Chance of a random action in each branch. It falls to this from 1 over the first half of training."""
    priority: Fraction = 0.3
    """Exponent on the TD error in sampling. 0 is uniform replay."""
    importance: Fraction = 0.4
    """Exponent of the importance weights at the start. It rises to 1."""
    target_period: Count = 1
    """Updates between moves of the target network."""
    target_rate: Annotated[float, Field(gt=0, le=1)] = 0.05
    """How far each move goes towards the online network. 1 is a copy."""
    huber: Positive | None = None
    """The Huber loss's threshold. None is the squared error."""
    centre: Literal["mean", "max"] = "mean"
    """What is subtracted from each branch's advantages."""


@dataclass(frozen=True)
class DuelingDqnSettings(ReplaySettings):
    """The Dueling Double DQN allocator. The defaults are its report's choices."""

    updates: Count = 2000
    """Gradient steps."""
    learning_rate: Positive = 3e-3
    """AdamW's peak step size."""
    episodes: Annotated[int, Field(ge=1, le=2**16)] = 64
    """Episodes in flight, each following one stock."""
    batch: Annotated[int, Field(ge=1, le=2**16)] = 256
    """Transitions in a gradient step."""
    epsilon: Fraction = 0.3
    """Chance of a random action. It falls to this from 1 over the first half of training."""
    priority: Fraction = 0.0
    """Exponent on the TD error in sampling. 0 is uniform replay."""
    target_period: Count = 100
    """Updates between moves of the target network."""
    target_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    """How far each move goes towards the online network. 1 is a copy."""
    huber: Positive | None = 5.0
    """The Huber loss's threshold, in percent. None is the squared error."""
    centre: Literal["mean", "max"] = "max"
    """What is subtracted from the advantages."""
    weight_decay: NonNegative = 2.0
    """AdamW's weight decay."""
    window_days: Annotated[int, Field(ge=1, le=260)] = 30
    """Daily bars that it sees."""
    width: Width = 16
    """Units in each of the value and advantage streams."""
    discount: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """Discount per holding period."""


@dataclass(frozen=True)
class DpmSettings(_Section):
    """The EIIE network of Jiang, Xu and Liang (2017)."""

    window_days: Annotated[int, Field(ge=1, le=260)] = 50
    """Daily bars that it sees."""
    updates: Count = 1000
    """Gradient steps."""
    learning_rate: Positive = 1e-2
    """AdamW's peak step size."""
    weight_decay: NonNegative = 2.0
    """AdamW's weight decay."""
    episodes: Width = 4
    """Stretches of training days in a gradient step. Past 100 stocks there are fewer, in proportion."""
    periods: Annotated[int, Field(ge=1, le=256)] = 8
    """Holding periods in a stretch."""


@dataclass(frozen=True)
class BaselineSettings(_Section):
    """The allocation rules. Their windows are in days."""

    olmar_days: Annotated[int, Field(ge=2, le=260)] = 5
    """OLMAR's moving average."""
    olmar_epsilon: Positive = 10.0
    """OLMAR's reversion threshold."""
    wmamr_days: Annotated[int, Field(ge=1, le=260)] = 5
    """WMAMR's moving average."""
    wmamr_epsilon: NonNegative = 0.5
    """WMAMR's reversion threshold."""
    anticor_days: Annotated[int, Field(ge=2, le=130)] = 30
    """Each of Anticor's two windows."""
    covariance_days: Annotated[int, Field(ge=2, le=259)] = 252
    """Returns from which min_variance, risk_parity and mean_variance estimate the covariance."""
    top_k: Annotated[int, Field(ge=1, le=10**5)] | None = None
    """Stocks held by momentum and ridge_top_k. None is a tenth of all, or more if a learned strategy's cap needs it."""
    buffer: Annotated[float, Field(ge=1, le=10**5)] = 4.0
    """ridge_top_k sells a stock only when it leaves this many times the top k."""
    risk_aversion: Positive = 1.0
    """That of mean_variance. 1 seeks the greatest growth."""
    trade_aversion: NonNegative | None = None
    """The weight of mean_variance's costs. None is the root of the forecast's share that fades in a period."""


@dataclass(frozen=True)
class ExecutionSettings(_Section):
    """The executor, which works each order in the book."""

    n_prices: Annotated[int, Field(ge=2, le=129)] = 7
    """n_p: price actions, from the third level of the own side to the third of the opposite one."""
    n_quantities: Annotated[int, Field(ge=2, le=129)] = 7
    """n_q: quantity actions, which are 0 and multiples of the scheduled pace from 1 up."""
    largest_multiple: Annotated[float, Field(ge=1)] = 64.0
    """The largest of those multiples."""
    window_start_minutes: NonNegative = 0.0
    """Trading minutes from the open to the start of the trading window."""
    window_minutes: Positive | None = None
    """Length of the trading window. None runs to the close."""
    keep_queue: bool = True
    """Whether an order that is left at its price keeps its place. If not, it lasts one step, as in the paper."""
    max_participation: Annotated[float, Field(gt=0, le=1)] | None = None
    """The most that an order may have filled or working, as a share of the market's volume since it started."""
    band: Annotated[float, Field(gt=0, le=1)] = 0.1
    """How far fills may run from the schedule, as a fraction of the order. 1 sets no limit."""
    risk_aversion: Annotated[float, Field(ge=0, le=2500)] = 0.0
    """Brings the schedule forward, for less variance at more cost. 0 is even; 4 is 68% done by half time."""
    history: Annotated[int, Field(ge=1, le=86_400)] = 16
    """Past steps whose books and trades the network sees, beside the present book."""
    encoder_width: Width = 8
    """Units in the built-in market encoder, which runs once a step."""
    head_width: Width = 32
    """Units in the built-in head, which runs once a step for each order."""
    encoder: ImportPath | None = None
    """Your own flax module in place of the market encoder, as MODULE:CLASS or MODULE:CLASS(width=16)."""
    head: ImportPath | None = None
    """Your own flax module in place of the head."""
    features: ImportPath | None = None
    """Your own function of a tape, whose features the network sees beside ours, as MODULE:FUNCTION."""
    reward: ImportPath | None = None
    """Your own function of a step, which training and validation maximise in place of minus the markout."""
    per_stock: bool = False
    """Train a network for each stock and side, as the paper does, instead of one for all."""
    learner: Literal["grid", "replay"] = "grid"
    """`grid` learns every action at every private state at once. `replay` is the paper's learner."""
    updates: Count = 800
    """The grid learner's gradient steps."""
    learning_rate: Positive = 0.015
    """The grid learner's peak step size."""
    weight_decay: NonNegative = 0.1
    """The grid learner's AdamW weight decay."""
    windows: Width = 4
    """Trading windows in one of the grid learner's steps."""
    grid_points: Annotated[int, Field(ge=2, le=64)] = 4
    """Quantities left, across the band, at each step of those windows."""
    grid_places: Annotated[int, Field(ge=1, le=16)] = 2
    """Places in each of the first two queues, for each of those quantities."""
    grid_samples: Annotated[int, Field(ge=1, le=256)] = 2
    """Private states drawn at each step, at which every action gets a target."""
    grid_lookahead: Annotated[int, Field(ge=0, le=8)] = 0
    """Steps for which a target follows the policy before it reads the grid. Each makes it more exact, and slower."""
    grid_burn_in: Annotated[int, Field(ge=0, le=64)] = 0
    """Steps for which the policy works each drawn state first, so that it trains on states that it really meets."""
    discount: Fraction = 1.0
    """Discount per step. At 1, costs add up."""
    mark_minutes: Positive = 5.0
    """Training marks each fill against the mid this much later. A whole day gives the paper's reward."""
    exact_mark_minutes: Positive = 1.5
    """How much of that move is taken as recorded. The rest is replaced by its forecast, to cut noise."""
    evidence: Annotated[float, Field(ge=0, le=6)] = 1.0
    """Standard errors by which training must beat the tuned `pegged` on validation days, over all checks together."""
    sizes: Sizes = (0.001, 0.01, 0.05)
    """Order sizes on which executors are compared, as fractions of daily volume."""
    shard_steps: Annotated[int, Field(ge=1, le=10**10)] = 2_000_000
    """The most steps of tapes on the devices at once, at about 400 bytes each. A larger store is read in shards."""
    simulated_days: Annotated[int, Field(ge=1, le=100_000)] = 512
    """The most simulated stock-days, up to a million steps, in each of training and testing. Validation has 1/4."""

    def networks(self, stocks: int) -> int:
        """One for all, or a buyer and a seller for each stock."""
        return 2 * stocks if self.per_stock else 1


@dataclass(frozen=True)
class PortfolioSettings(_Section):
    """The portfolio, and HRPM's allocator, which sets its weights."""

    capital: Annotated[float, Field(gt=0, le=1e14)] = 10_000_000.0
    """Starting cash, in the currency of the prices."""
    max_weight: Annotated[float, Field(gt=0, le=1)] | None = None
    """The cap on one stock's target weight. None caps only what is learned: at 1/sqrt(stocks), and at least 0.1."""
    max_turnover: Annotated[float, Field(gt=0, le=20)] | None = None
    """The cap on the buys plus sales of one decision, over the portfolio's value."""
    max_group_weight: Annotated[float, Field(gt=0, le=10)] | None = None
    """The cap on the target weight of each group in `groups`, such as a sector."""
    group_caps: Annotated[Pairs, AfterValidator(_caps)] = ()
    """Caps on particular groups, each as NAME=CAP, such as Energy=0.1."""
    min_trade: NonNegative = 0.0
    """The smallest order, in the currency of the prices. One that closes a position may be smaller."""
    cash_interest: Annotated[float, Field(ge=-0.1, le=1)] = 0.0
    """A year's interest on cash, as a fraction. It compounds over calendar days."""
    eta: NonNegative = 0.005
    """Weight of the entropy bonus, against a period's return in percent."""
    holding_days: Annotated[int, Field(ge=0, le=260)] = 5
    """Days held after each trading day."""
    window_days: Annotated[int, Field(ge=1, le=260)] = 10
    """Days of bars that a stock needs before it can be bought. The paper's evaluator sees this many."""
    forecast: bool = True
    """Forecast returns from a year's features, and hold them within no-trade bands. If not, the paper's evaluator."""
    gradient: Literal["pathwise", "reinforce"] = "pathwise"
    """`pathwise` differentiates the rewards through the costs. `reinforce` is the paper's Eq. 4."""
    realised: Fraction = 0.0
    """The share of a pathwise reward that is the realised return. The rest is the forecast, which has no noise."""
    costs: Literal["executor", "commission"] = "executor"
    """What training pays. `commission` leaves out the executor's costs and impact, as most studies do."""
    features: ImportPath | None = None
    """Your own function of the past bars, whose features the forecasts see beside ours, as MODULE:FUNCTION."""
    network: ImportPath | None = None
    """Your own flax module, which adds to hrpm's linear forecast, as MODULE:CLASS or MODULE:CLASS(width=16)."""
    allocators: Annotated[Pairs, AfterValidator(_named_paths)] = ()
    """Your own strategies, to run beside the rules, each as NAME=MODULE:CLASS or NAME=MODULE:CLASS(days=30)."""
    width: Width = 8
    """Units in the layer that all stocks share."""
    discount: Fraction = 1.0
    """Discount per holding period."""
    concentration: Positive = 50.0
    """For `reinforce`: the exploring Dirichlet's concentration, per asset."""
    updates: Count = 300
    """Gradient steps."""
    learning_rate: Positive = 3e-3
    """AdamW's peak step size."""
    weight_decay: NonNegative = 0.1
    """AdamW's weight decay."""
    episodes: Width = 4
    """Stretches of training days in a gradient step. For `pathwise`, fewer past 100 stocks."""
    samples: Annotated[int, Field(ge=2, le=4096)] = 8
    """For `reinforce`: runs over each stretch. Each is baselined by the others."""
    periods: Annotated[int, Field(ge=1, le=256)] = 48
    """Holding periods in a stretch."""
    purged_folds: Annotated[int, Field(ge=0, le=20), AfterValidator(_not_one)] = 5
    """Parts of the days before the test, each held out in turn to judge a learner. 0 uses validation days alone."""
    evidence: Annotated[float, Field(ge=0, le=6)] = 2.0
    """Standard errors of evidence at which a learner starts to tilt from equal weights. At twice this it is in full."""
    checkpoint: Literal["best", "last"] = "best"
    """`last` keeps the fully trained policy whatever the evidence, to study what training does."""
    learners: tuple[Literal["hrpm", "dueling_dqn", "dpm"], ...] = ("hrpm", "dueling_dqn", "dpm")
    """The allocators to train. The rules are always backtested."""
    folds: Annotated[int, Field(ge=1, le=100)] = 1
    """Walk-forward folds. The allocators are trained again before each part of the test days."""
    compare: bool = True
    """Backtest again with other executors and other amounts of capital, to show what the hierarchy adds."""
    benchmark: str = "ucrp"
    """The strategy that verdicts are against, or `index`."""

    def __post_init__(self) -> None:
        if self.network and not self.forecast:
            raise SettingsError("portfolio.network adds to the forecast, so it needs portfolio.forecast")

    @property
    def caps_by_group(self) -> dict[str, float]:
        return {name: float(cap) for name, cap in by_name(self.group_caps).items()}

    @property
    def period(self) -> int:
        """Days from one decision to the next: one to trade, and the holding days."""
        return self.holding_days + 1


@dataclass(frozen=True)
class MachineSettings(_Section):
    """Where the work is done. All of a host's devices are used. Nothing here is saved with a run."""

    device: Literal["auto", "cpu", "gpu", "tpu"] = "auto"
    """Asking for an accelerator that is absent is an error."""
    memory_gb: Positive | None = None
    """The memory of each device, from which batches are sized. None asks the device."""
    coordinator: Annotated[str, Field(pattern=r"^(auto|.+:\d+)$")] | None = None
    """HOST:PORT of the first of several hosts, which listens only there. `auto` asks the cluster, such as SLURM."""
    hosts: Count | None = None
    """How many processes take part. None asks the cluster."""
    host: Annotated[int, Field(ge=0)] | None = None
    """This one's number, from 0, which writes the results. None asks the cluster."""


@dataclass(frozen=True)
class Settings(_Section):
    """All that decides a run."""

    out: Path = Path("runs/hrpm")
    """The run's folder."""
    bars: Annotated[tuple[Path, ...], BeforeValidator(_paths)] = ()
    """Daily bars: files or folders, raw or imported."""
    books: Annotated[tuple[Path, ...], BeforeValidator(_paths)] = ()
    """Order books: files or folders, raw or imported. With no bars or books, a built-in market is used."""
    exchange: str | None = None
    """The market identifier code that gives raw books their trading hours, such as XNYS or XTAI."""
    index: Path | None = None
    """Daily bars of an index to compare with."""
    universe: Path | None = None
    """Spells of membership: symbol, start, end, with a blank end for a present member. Only members are bought."""
    groups: Path | None = None
    """A table of symbol and group, such as a sector, for portfolio.max_group_weight and portfolio.group_caps."""
    planted: bool = True
    """Whether the built-in market has a planted signal. If not, it is pure noise."""
    executor: Path | None = None
    """The folder of another run, whose executor is used instead of training one."""
    seed: Annotated[int, Field(ge=0, lt=2**30)] = 0
    """The first seed."""
    seeds: Annotated[int, Field(ge=1, le=1024)] | None = None
    """How many seeds to train: executors in `pretrain` (1 by default), allocators in `train` and `run` (5)."""
    checks: Annotated[int, Field(ge=1, le=10_000)] = 10
    """How often a learner is validated and saved in the course of its training."""
    sweep: Pairs = ()
    """For `sweep`: each setting with its values, as portfolio.eta=0,0.05,0.1. Every combination is tried."""
    sweep_level: Literal["auto", "executor", "allocators"] = "auto"
    """What a sweep trains. `auto` is the allocators if a swept setting concerns only them, or else the executor."""
    sweep_rules: tuple[str, ...] = ()
    """Rules that a sweep compares across its points too. Those whose settings are swept, and your own, always are."""
    child_orders: tuple[str, ...] = ()
    """Strategies for whose first seed a backtest writes every child order and fill, to child_orders.parquet."""
    machine: MachineSettings = MachineSettings()
    data: DataSettings = DataSettings()
    split: SplitSettings = SplitSettings()
    market: MarketSettings = MarketSettings()
    execution: ExecutionSettings = ExecutionSettings()
    replay: ReplaySettings = ReplaySettings()
    portfolio: PortfolioSettings = PortfolioSettings()
    dueling_dqn: DuelingDqnSettings = DuelingDqnSettings()
    dpm: DpmSettings = DpmSettings()
    baselines: BaselineSettings = BaselineSettings()

    def seed_range(self, default: int = 1) -> range:
        return range(self.seed, self.seed + (self.seeds or default))


MARKET_SETTINGS = ("lot", "pace_charge", "maker_fee", "taker_fee", "tick", "session_minutes", "price_limit")
"""Those of `market` that an executor's training depends on."""
WORKING_SETTINGS = ("window_start_minutes", "window_minutes", "keep_queue", "max_participation")
"""Those of `execution` that apply to any executor."""
EVALUATION_SETTINGS = {
    *("out", "books", "bars", "exchange", "executor", "machine", "data", "split.start", "split.end"),
    *(f"market.{name}" for name in MARKET_SETTINGS),
    *(f"execution.{name}" for name in (*WORKING_SETTINGS, "sizes", "shard_steps")),
}
"""The sections and settings that an evaluation can change."""


@dataclass(frozen=True)
class OrdersSettings(_Section):
    """What the next day's orders are made from."""

    run: Path
    """A trained run's folder."""
    holdings: Path
    """A table with the columns symbol and quantity, in shares. Cash is the row whose symbol is CASH."""
    bars: Annotated[tuple[Path, ...], BeforeValidator(_paths)]
    """The latest daily bars: files or folders, raw or imported."""
    cash: float | None = None
    """The cash, if the holdings have no row for it."""
    strategy: str = "hrpm"
    """Any of the run's strategies: learned, a rule or your own."""
    seed: int | None = None
    """Of the learned strategy. None is the first, or with no purged folds the best on validation days."""
    index: Path | None = None
    """The latest bars of the index, which dueling_dqn sees."""
    universe: Path | None = None
    """The latest spells of membership. None reads the run's file again, if it had one."""
    groups: Path | None = None
    """The latest table of groups. None reads the run's file again, if it had one."""
    out: Path | None = None
    """The folder for orders_STRATEGY_after_DATE.csv. None is the run's. No earlier file is replaced."""
    data: DataSettings = DataSettings()
    keep: Pairs = ()
    """Keep only the holdings' rows of one date or account, as COLUMN=VALUE."""
    ignore: tuple[str, ...] = ()
    """Columns of the holdings that are not to be read, such as a price that is a cost."""
    rebalance: bool = False
    """Trade now, even if the holding period since the last rebalance has not ended."""
    last_rebalance: datetime.date | None = None
    """The close at which the last orders were decided. None takes it from the orders that the run has written."""
    as_of: datetime.date | None = None
    """Decide at this day's close, and leave out later bars. It also confirms bars that would be stale."""
    exchange: str | None = None
    """The market identifier code that gives the holidays, such as XNYS. None takes none into account."""
    halted: tuple[str, ...] = ()
    """Stocks that cannot be traded, as when their bars end early. Their share of the portfolio is kept for them."""
    exclude: tuple[str, ...] = ()
    """Stocks and holdings to leave out of the portfolio, such as delisted ones. The others share their weight."""
    max_participation: Annotated[float, Field(gt=0, le=1)] | None = None
    """The largest order, as a share of the stock's usual daily volume. None is the run's market.max_participation."""


@dataclass(frozen=True)
class RefitSettings(_Section):
    """What a run's allocators are trained again on."""

    run: Path
    """A trained run's folder. Its settings and its executor are used."""
    bars: Annotated[tuple[Path, ...], BeforeValidator(_paths)]
    """Daily bars up to the last day: files or folders, raw or imported."""
    out: Path
    """A new folder, for `hrpm orders --run`."""
    books: Annotated[tuple[Path, ...], BeforeValidator(_paths)] = ()
    """Order books, on which the executor's costs are measured. By default they are the run's, if it had any."""
    index: Path | None = None
    """The latest bars of the index. None reads the run's file again, if it had one."""
    universe: Path | None = None
    """The latest spells of membership. None reads the run's file again, if it had one."""
    groups: Path | None = None
    """The latest table of groups. None reads the run's file again, if it had one."""
    data: DataSettings = DataSettings()
    machine: MachineSettings = MachineSettings()


_ADAPTER = TypeAdapter(Settings)


def to_dict(settings: Settings) -> dict[str, Any]:
    """The settings as nested JSON values."""
    return _ADAPTER.dump_python(settings, mode="json")


def override(settings: Settings, changes: Mapping[str, Any], source: str = "") -> Settings:
    """Apply nested changes and check the whole. `source` says where they came from, for messages."""
    merged = dataclasses.asdict(settings)
    for name, value in changes.items():
        both_sections = isinstance(value, Mapping) and isinstance(merged.get(name), dict)
        merged[name] = {**merged[name], **value} if both_sections else value
    return _validate(_ADAPTER, merged, source)


def _validate[Checked: (Settings, DataSettings, OrdersSettings, RefitSettings)](
    adapter: TypeAdapter[Checked], values: Any, source: str = ""
) -> Checked:
    try:
        return adapter.validate_python(values)
    except ValidationError as error:
        problems = "; ".join(_describe(problem) for problem in error.errors())
        raise SettingsError(f"{source}: {problems}" if source else problems) from None


def checked[Checked: (Settings, DataSettings, OrdersSettings, RefitSettings)](settings: Checked) -> Checked:
    """The same settings, or a `SettingsError` that names each one out of range."""
    adapter: Any = _ADAPTER if isinstance(settings, Settings) else TypeAdapter(type(settings))
    return _validate(adapter, dataclasses.asdict(settings))


def digest(values: Mapping[str, Any]) -> str:
    """A short name for some settings."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def load(path: Path, base: Settings) -> Settings:
    """`base` with a TOML file's settings applied."""
    try:
        changes = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"{path}: cannot be read as TOML settings: {error}") from None
    return override(base, changes, str(path))


def _describe(problem: Mapping[str, Any]) -> str:
    name = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "unexpected_keyword_argument":
        return f"{name} is not a setting"
    return f"{name} = {problem['input']!r}: {problem['msg']}"
