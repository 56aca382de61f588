"""Whether to deploy the network or the rule, and what days that had no part in the decision make of it."""

from typing import Any, NamedTuple

import numpy as np

from hrpm_jax.report.scores import MARKOUT, NETWORKS, RULES, SHORTFALL, Scores
from hrpm_jax.report.tables import counted, real_share
from hrpm_jax.stats.intervals import Estimate

_RISKIER = 1.1
"""The verdict mentions a standard deviation of shortfall that is this many times the rule's."""
_LEAST_FILLED = 0.99
_SAME_BPS = 1e-3
"""Costs of one rule differ by less than this between two compiled programs."""


class Comparison(NamedTuple):
    """The network and the rule that it is held against."""

    scores: Scores
    deployment: dict[str, Any] | None
    """The contents of `deployment.json`, which runs of older formats lack."""
    days: str
    """What the days are called."""
    network: str
    rule: str

    @staticmethod
    def of(scores: Scores, deployment: dict[str, Any] | None, days: str = "test") -> Comparison:
        """The network is the one that the decision was about. `bdq` is diluted by any seeds that are the rule."""
        network = next(name for name in ("bdq_deployed", "bdq_rejected", "bdq") if name in scores.executors)
        return Comparison(scores, deployment, days, network, "pegged" if deployment else _best_rule(scores))

    @property
    def books(self) -> str:
        return real_share(self.scores.real)

    @property
    def intervals(self) -> str:
        """What the intervals allow for, as a sentence."""
        if self.scores.days == 1:
            return "One day is too few for an interval."
        seeds, name = max((self.scores.seeds(name), name) for name in NETWORKS if name in self.scores.executors)
        over = f"days, and for {name} over its {seeds} seeds too" if seeds > 1 else "days, for the network's one seed"
        return f"Intervals are paired, at 95%, over {over}."

    def saving(self, column: str = MARKOUT) -> Estimate:
        return self.scores.saving(self.network, self.rule, column)


class Verdict(NamedTuple):
    headline: str
    tone: str
    """`good` if the days confirm the decision, `bad` if they contradict it, and otherwise `unsure`."""
    sentences: list[str]
    cautions: list[str]


def verdict_of(comparison: Comparison) -> Verdict:
    deployment, days, saving = comparison.deployment, comparison.days, comparison.saving()
    sentences = [*_measured(comparison), *_others(comparison)]
    if not deployment:
        found = {1: "cost less than", 0: "cannot be told from", -1: "cost more than"}[sign_of(saving)]
        headline = f"On {days} days the network (bdq) {found} the best rule ({comparison.rule})."
        origin = (
            f"This run records no decision on what to deploy. The best rule is chosen in hindsight, on {days} days."
        )
        return Verdict(headline, "unsure", [origin, *sentences], _cautions(comparison))
    is_network = deployment["deployed"] == "bdq"
    tone, found = {
        1: ("good", "confirm it"),
        0: ("unsure", "cannot tell which is better"),
        -1: ("bad", "contradict it"),
    }[sign_of(saving) * (1 if is_network else -1)]
    headline = f"Deploy the {'network (bdq)' if is_network else 'rule (pegged)'}. {days.capitalize()} days {found}."
    return Verdict(headline, tone, [_decision(deployment), *sentences], _cautions(comparison))


def sign_of(saving: Estimate) -> int:
    """The side of zero on which the whole interval lies, or 0."""
    return int(saving.low > _SAME_BPS) - int(saving.high < -_SAME_BPS)


def _best_rule(scores: Scores) -> str:
    return min((name for name in scores.executors if name in RULES), key=lambda name: scores.mean(name, MARKOUT))


def _amount(saving: Estimate) -> str:
    interval = "no interval" if np.isnan(saving.low) else f"{saving.low:+z.2f} to {saving.high:+z.2f}"
    return f"{saving.mean:+z.2f} bp ({interval})"


def _both(scores: Scores, executor: str, rule: str) -> str:
    markout, shortfall = (_amount(scores.saving(executor, rule, column)) for column in (MARKOUT, SHORTFALL))
    return f"{markout} in markout and {shortfall} in shortfall"


def _decision(deployment: dict[str, Any]) -> str:
    validation, seeds = deployment["validation"], [str(seed) for seed in deployment["seeds"]]
    saving = Estimate(*np.array([validation[name] for name in ("gain_bps", "low", "high")], float))
    simulated = 1 - validation.get("real_books", 1)
    decision = (
        f"This was decided on {counted(validation['days'], 'validation day')}"
        + f" ({simulated:.0%} of whose books are simulated)" * (simulated > 0)
        + f", never on test days. There the trained networks' saving on pegged was {_amount(saving)}"
        + " by your own reward" * validation.get("own_reward", False)
        + f". A network needs a saving of {counted(deployment['evidence'], 'standard error')} to be deployed, in at "
        "least half of the seeds."
    )
    if len(seeds) > 1:
        return f"{decision} The networks of seeds {', '.join(seeds[:-1])} and {seeds[-1]} are deployed together."
    return f"{decision} The network of seed {seeds[0]} is deployed." if seeds else decision


def _measured(comparison: Comparison) -> list[str]:
    scores, _, days, network, rule = comparison
    whose = {"bdq_deployed": "the deployed", "bdq_rejected": "the rejected", "bdq": "the"}[network] + " network's"
    measured = (
        f"On {counted(scores.days, f'{days} day')}, over all sizes, {whose} saving on {rule} was "
        f"{_both(scores, network, rule)}. {comparison.intervals}"
    )
    sentences, each = [measured], "bdq" if network == "bdq_deployed" else network
    if each != network:
        sentences.append(f"For one seed by itself (bdq), it was {_both(scores, each, rule)}.")
    if copies := int((np.abs(scores.savings(each, rule)).max(axis=1) < _SAME_BPS).sum()):
        sentences[-1] += f" For {copies} of {counted(scores.seeds(each), 'seed')}, {each} is {rule} itself."
    if scores.real.any() and not scores.real.all():
        sentences.append(f"On the real books alone it was {_both(scores.only(scores.real), network, rule)}.")
    if (sign := sign_of(comparison.saving(SHORTFALL))) and sign != sign_of(comparison.saving()):
        sentences.append(f"The verdict rests on markout. Shortfall favours {'the network' if sign > 0 else rule}.")
    if (own := scores.deviation(network)) > _RISKIER * (theirs := scores.deviation(rule)):
        sentences.append(
            f"The network is riskier: a single order's shortfall has a standard deviation of {own:.1f} bp, against "
            f"{theirs:.1f} for {rule}."
        )
    return sentences


def _others(comparison: Comparison) -> list[str]:
    """The user's own executors, and a rule that did better than the one compared."""
    scores, _, days, _, rule = comparison
    own = [name for name in scores.executors if name not in (*NETWORKS, *RULES)]
    sentences = [f"For your executor {name}, the saving on {rule} was {_both(scores, name, rule)}." for name in own]
    if (hindsight := scores.saving(best := _best_rule(scores), rule)).mean > _SAME_BPS:
        sentences.append(
            f"In hindsight the best rule on {days} days was {best}, whose saving on {rule} was {_amount(hindsight)} "
            "in markout. Picking it afterwards flatters it."
        )
    return sentences


def _cautions(comparison: Comparison) -> list[str]:
    scores, cautions = comparison.scores, []
    if not scores.real.all():
        cautions.append(
            f"On {comparison.days} days {comparison.books}. Costs on simulated books are the simulator's, and may not "
            "hold in a real market."
        )
    filled = {name: scores.mean(name, "fill_rate") for name in scores.executors if name not in RULES}
    filled[comparison.rule] = scores.mean(comparison.rule, "fill_rate")
    if short := [f"{name} filled {share:.1%}" for name, share in filled.items() if share < _LEAST_FILLED]:
        cautions.append(f"Markout charges nothing for what is left unfilled, and {', '.join(short)}.")
    return cautions
