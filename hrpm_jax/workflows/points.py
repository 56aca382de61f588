"""A sweep's points: every combination of the swept values, in groups that train as one program."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from hrpm_jax import config
from hrpm_jax.config import Settings
from hrpm_jax.errors import SettingsError

MOST_POINTS = 4096
_ADAM = "learning_rate weight_decay"
_REPLAY = "learning_rate epsilon priority importance target_period target_rate"
_ARRAY_AXES = {
    False: {"execution": f"{_ADAM} discount band risk_aversion largest_multiple", "replay": _REPLAY},
    True: {
        "portfolio": f"{_ADAM} eta discount concentration realised",
        "dpm": _ADAM,
        "dueling_dqn": f"{_REPLAY} weight_decay discount",
    },
}
"""By whether allocators are trained: the settings that only a learner's arrays depend on."""
_ALLOCATORS_ONLY = re.compile(
    r"(portfolio|dueling_dqn|dpm|baselines)\.|market\.(commission|sales_tax|shorting|borrow_fee|gross_exposure|size_charge)"
    r"|market\.(max_participation|same_day_sales|delisting_return)|data\.extra_columns"
)


_HRPM_ONLY = re.compile(
    r"portfolio\.(eta|width|discount|concentration|updates|learning_rate|weight_decay|episodes|samples|periods)"
    r"|portfolio\.(forecast|gradient|realised|network)"
)
_ANY_EXECUTOR = re.compile(r"execution\.(window_|keep_queue|max_participation)")
_GRID_ONLY = re.compile(r"execution\.(updates|learning_rate|weight_decay|windows|grid_\w+)")
_SAMPLED_ONLY = ("portfolio.samples", "portfolio.concentration")
_RULES_READING = {
    **{f"baselines.{rule}_{what}": (rule,) for rule in ("olmar", "wmamr", "anticor") for what in ("days", "epsilon")},
    "baselines.covariance_days": ("min_variance", "risk_parity", "mean_variance"),
    "baselines.top_k": ("momentum", "ridge_top_k"),
    "baselines.buffer": ("ridge_top_k",),
    "baselines.risk_aversion": ("mean_variance",),
    "baselines.trade_aversion": ("mean_variance",),
}
_MOST_MEMBERS, _MOST_TRANSITIONS = 512, 2**23


class Point(NamedTuple):
    values: dict[str, Any]
    """Of the swept settings."""
    settings: Settings


def _words(text: str) -> list[Any]:
    """`0.1,[a,b],None` as ['0.1', ['a', 'b'], None]. The settings' own types convert them."""
    words = [
        word.strip().strip("\"'")
        for word in re.findall(r"\[[^\]]*\]|[^,(]+\((?:[^()]|\([^()]*\))*\)|[^,]+", text)
        if word.strip()
    ]
    return [_words(word[1:-1]) if word.startswith("[") else None if word == "None" else word for word in words]


def points_of(settings: Settings) -> list[Point]:
    """All are checked before any is trained."""
    known, axes = config.to_dict(settings), {}
    for axis in settings.sweep:
        name, text = axis.split("=", 1)
        section, _, key = (name := name.strip().replace("-", "_")).partition(".")
        if section == "machine" or not isinstance(known.get(section), dict) or key not in known[section]:
            raise SettingsError(f"sweep: {name} is not a setting of a section, such as portfolio.eta")
        if section == "split":
            raise SettingsError(f"sweep: {name} cannot be swept, since one point's test days would choose another")
        if name in axes or not _words(text):
            raise SettingsError(f"sweep: {name} must be named once, with its values")
        axes[name] = _words(text)
    if not axes:
        raise SettingsError("there is nothing to sweep: give a preset as --config, or --sweep portfolio.eta=0,0.05,0.1")
    combinations = list(itertools.islice(itertools.product(*axes.values()), MOST_POINTS + 1))
    if len(combinations) > MOST_POINTS:
        raise SettingsError(f"sweep: there are more than the limit of {MOST_POINTS:,} combinations")
    points, places = {}, [name.split(".") for name in axes]
    for combination in combinations:
        changes: dict[str, dict[str, Any]] = defaultdict(dict)
        for (section, key), value in zip(places, combination, strict=True):
            changes[section][key] = value
        own = config.override(settings, changes, "sweep")
        typed = config.to_dict(own)
        points[own] = Point({f"{section}.{key}": typed[section][key] for section, key in places}, own)
    return list(points.values())


def swept_rules(settings: Settings, names: Iterable[str]) -> list[str]:
    """The rules that are asked for, and those that read any of these swept settings."""
    reading = [rule for name in names for rule in _RULES_READING.get(name, ())]
    return list(dict.fromkeys([*settings.sweep_rules, *reading]))


def trains_allocators(settings: Settings, points: list[Point]) -> bool:
    """It also refuses a swept setting that nothing trained would read."""
    names, level = points[0].values, settings.sweep_level
    allocators = level == "allocators" or (
        level == "auto" and bool(settings.executor or settings.sweep_rules or any(map(_ALLOCATORS_ONLY.match, names)))
    )
    for name in names:
        if not any(_reads(point.settings, name, allocators) for point in points):
            raise SettingsError(
                f"sweep: {name} would change nothing that is trained with these settings"
                + ", unless portfolio.gradient is reinforce" * (name in _SAMPLED_ONLY)
            )
    return allocators


def _reads(settings: Settings, name: str, allocators: bool) -> bool:
    section, replays = name.partition(".")[0], settings.execution.learner == "replay"
    if _ALLOCATORS_ONLY.match(name):
        learner = "hrpm" if _HRPM_ONLY.fullmatch(name) else section
        if name == "portfolio.benchmark" or (name in _SAMPLED_ONLY and settings.portfolio.gradient != "reinforce"):
            return False
        return allocators and learner in ("portfolio", "market", "data", "baselines", *settings.portfolio.learners)
    if settings.executor:
        return allocators and (section in ("market", "data") or bool(_ANY_EXECUTOR.match(name)))
    if name in ("execution.encoder_width", "execution.head_width"):
        return not getattr(settings.execution, name.partition(".")[2].removesuffix("_width"))
    return replays if section == "replay" else not (replays and _GRID_ONLY.fullmatch(name))


def groups_of(points: list[Point], allocators: bool) -> list[list[Point]]:
    """The points of a group differ only in array axes. A group is cut where its replay buffers would be too large."""
    axes = {f"{section}.{key}" for section, keys in _ARRAY_AXES[allocators].items() for key in keys.split()}
    alike, groups = defaultdict(list), []
    for point in points:
        alike[json.dumps([value for name, value in point.values.items() if name not in axes])].append(point)
    for group in alike.values():
        own = group[0].settings
        replays = "dueling_dqn" in own.portfolio.learners if allocators else own.execution.learner == "replay"
        capacity = (own.dueling_dqn if allocators else own.replay).capacity if replays else 1
        members = len(own.seed_range(5)) + own.portfolio.purged_folds if allocators else len(own.seed_range())
        most = max(min(_MOST_MEMBERS, _MOST_TRANSITIONS // capacity) // members, 1)
        groups += [group[first : first + most] for first in range(0, len(group), most)]
    return groups
