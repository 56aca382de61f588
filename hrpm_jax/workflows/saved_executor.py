"""A run's networks and tuned rules, read back from its folder."""

from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hrpm_jax import config
from hrpm_jax.config import Settings
from hrpm_jax.errors import RunError, SettingsError
from hrpm_jax.execution.actions import Actions
from hrpm_jax.execution.agents.bdq import Bdq, Policy
from hrpm_jax.execution.agents.first_network import FirstNetwork
from hrpm_jax.execution.baselines import BySize
from hrpm_jax.execution.own_code import behaviour
from hrpm_jax.execution.own_parts import TapeLayout, sample_tape
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.execution.tuning import blank_rules
from hrpm_jax.import_paths import require_same_code
from hrpm_jax.market.tape import BUY
from hrpm_jax.runs import checkpoints
from hrpm_jax.runs.folder import checkpoint_path, executor_stage, has_first_network
from hrpm_jax.workflows.deployment import deployed_places
from hrpm_jax.workflows.loop import Course, Curve, check_updates, load_best
from hrpm_jax.workflows.study import Study


class SavedExecutor(NamedTuple):
    executor: Executor
    """What is deployed. Where that is the rule, this is an untrained network, which sends the same orders."""
    stage: dict[str, Any]
    """Its entry in the manifest."""
    networks: dict[str, dict[int, Executor]]
    """Those that `execution.parquet` has, by name and seed."""
    kept_rules: dict[str, Any] | None
    """Runs of formats 1 and 2 did not keep them."""
    deploys_rule: bool = False

    @property
    def rules(self) -> dict[str, Any]:
        """By name, tuned for each size."""
        if self.kept_rules is None:
            raise RunError(
                "the run is of a format that did not keep its tuned rules. Run `hrpm pretrain` again with its "
                "settings, which adds them and trains nothing"
            )
        return self.kept_rules

    @property
    def rejected(self) -> Executor:
        """The networks that validation did not favour, together."""
        seeds: list[Any] = list(self.networks.get("bdq_rejected", {}).values())
        if not seeds:
            raise SettingsError("the run deploys its network, so it has no bdq_rejected")
        return Bdq(seeds[0].policy, jax.tree.map(lambda *each: np.concatenate(each), *(own.params for own in seeds)))

    def rule(self, name: str) -> Executor:
        """A tuned rule, for an order of any size."""
        if name not in self.rules:
            raise SettingsError(f"{name!r} is not a rule; they are {', '.join(self.rules)}")
        return BySize(jnp.float32(self.stage["settings"]["execution"]["sizes"]), self.rules[name])

    @property
    def fingerprint(self) -> str:
        return checkpoints.fingerprint(self.executor)

    def seen_test_books(self, study: Study) -> np.ndarray:
        """A [day, stock] mask of the test days' real books on which it was trained or chosen."""
        dataset, seen = study.dataset, self.stage["real_books"]
        mask = np.column_stack([np.isin(dataset.dates.astype(str), seen.get(symbol, [])) for symbol in dataset.symbols])
        return mask & (dataset.book_index >= 0) & np.isin(np.arange(len(mask)), study.split.test)[:, None]

    def note(self, study: Study) -> str:
        """What the reader of a backtest must know of it."""
        days, sentences = self.stage["identity"], []
        if self.deploys_rule:
            sentences.append("Validation did not favour the network, so the run's executor, bdq, is the rule pegged.")
        if study.settings.executor:
            sentences.append(
                f"The executor comes from another run. It was trained on {days['training days']} and chosen on "
                f"{days['validation days']}."
            )
        if seen := self.seen_test_books(study).sum():
            sentences.append(f"Simulated books stand in for the {seen} real ones of the test days that it has seen.")
        return " ".join(sentences)


def executor_course(settings: Settings, identity: dict[str, Any]) -> Course:
    """As much of it as reading a finished training needs."""
    updates = (settings.replay if settings.execution.learner == "replay" else settings.execution).updates
    seeds, marks = settings.seed_range(), check_updates(updates, settings.checks)
    return Course(checkpoint_path(settings.out, "executor"), seeds, marks, settings.execution.evidence, identity)


def policy_of(settings: Settings, rules: dict[str, Any], levels: int) -> Policy:
    rule = BySize(np.float32(settings.execution.sizes), rules["pegged"])  # type: ignore[arg-type]
    return Policy.of(settings.execution, rule, TapeLayout(levels, settings.data.book_columns))


def saved_rules(settings: Settings, identity: dict[str, Any]) -> dict[str, Any] | None:
    if not (path := checkpoint_path(settings.out, "rules")).exists():
        return None
    blank = blank_rules(len(settings.execution.sizes), Schedule.of(settings.execution))
    saved = checkpoints.restore(path, blank, identity)
    return {name: saved[name] for name in blank}  # in the tables' order


def first_networks(course: Course, variants: Sequence[Settings], stocks: int) -> tuple[list[Executor], Curve]:
    """Each member of a training in format 1 or 2."""
    execution = variants[0].execution
    try:
        params, _, curve = load_best(course, FirstNetwork.shapes(execution, execution.networks(stocks)), len(variants))
    except RunError as error:
        reason = str(error).partition("; run its command")[0]
        raise RunError(
            f"{reason}. An earlier release began it, and this one cannot go on; choose another --out"
        ) from None
    members = [Actions.of(own.execution) for own in variants for _ in course.seeds]
    own = [jax.tree.map(itemgetter(place), params) for place in range(len(members))]
    return [FirstNetwork(*each, execution.history) for each in zip(members, own, strict=True)], curve


def read_executor(folder: Path) -> SavedExecutor:
    stage = executor_stage(folder)
    settings = config.override(Settings(out=folder), stage["settings"], str(folder))
    course, rules = executor_course(settings, stage["identity"]), saved_rules(settings, stage["identity"])
    if has_first_network(stage):
        each, curve = first_networks(course, [settings], len(stage["symbols"]))
        return SavedExecutor(
            each[curve.chosen_score.argmax()], stage, {"bdq": dict(zip(course.seeds, each, strict=True))}, rules
        )
    if rules is None:
        raise RunError(f"{folder}: its rules.npz is missing; run its command again to tune the rules")
    now = behaviour(settings.execution, TapeLayout(stage["levels"], settings.data.book_columns))
    require_same_code(folder, "execution", settings.execution, stage["own_parts"], now)
    policy, models = policy_of(settings, rules, stage["levels"]), settings.execution.networks(len(stage["symbols"]))
    best, last, curve = load_best(course, jax.eval_shape(lambda: policy.init(jax.random.PRNGKey(0), models)))

    def together(params: Any, places: Any) -> Executor:
        return Bdq(policy, jax.tree.map(itemgetter(np.array(places)), params))

    def by_seed(params: Any) -> dict[int, Executor]:
        return {seed: together(params, [place]) for place, seed in enumerate(course.seeds)}

    places, networks = deployed_places(curve), {"bdq": by_seed(best)}
    deployed = together(best, places or [curve.chosen.argmin()])
    if not places:
        networks["bdq_rejected"] = by_seed(last)
    elif len(course.seeds) > 1:
        networks["bdq_deployed"] = {course.seeds[0]: deployed}
    return SavedExecutor(deployed, stage, networks, rules, deploys_rule=not places)


def load_executor(folder: Path, study: Study) -> SavedExecutor:
    """The executor of a run, checked against the market that it is to work in."""
    saved = read_executor(folder)
    settings, symbols = saved.stage["settings"], tuple(saved.stage["symbols"])
    if (step_seconds := settings["data"]["step_seconds"]) != study.settings.data.step_seconds:
        raise RunError(f"{folder}: its executor was trained with data.step_seconds = {step_seconds}")
    if settings["execution"]["per_stock"] and symbols != study.dataset.symbols:
        raise RunError(f"{folder}: its executor has a network for each of other stocks: {', '.join(symbols)}")
    columns = settings["data"].get("book_columns", ()) if settings["execution"].get("features") else ()
    if missing := sorted(set(columns) - set(study.settings.data.book_columns)):
        raise RunError(f"{folder}: its executor's features were trained with {missing[0]} in data.book_columns")
    if settings["execution"].get("features") and isinstance(saved.executor, Bdq):
        policy, layout = saved.executor.policy, TapeLayout(study.history.levels, study.settings.data.book_columns)
        if jax.eval_shape(policy.features, sample_tape(layout), BUY).shape[1] != policy.feature_count:
            raise RunError(
                f"{folder}: its executor's features are for books of {saved.stage['levels']} levels, and these have "
                f"{layout.levels}. data.levels keeps fewer"
            )
    return saved
