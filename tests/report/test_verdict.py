import numpy as np
import pytest

from hrpm_jax.report.execution import show_execution
from hrpm_jax.report.execution_verdict import verdict_of
from tests.report.made import NETWORK, RULE, VALIDATION, changed, compared, execution


def said(table, deployment=NETWORK, days="test"):
    verdict = verdict_of(compared(table, deployment, days))
    return " ".join([verdict.headline, *verdict.cautions, *verdict.sentences])


@pytest.mark.parametrize(
    ("deployment", "network", "headline", "tone"),
    [
        (NETWORK, [1, 1], "Deploy the network (bdq). Test days confirm it.", "good"),
        (NETWORK, [7, 7], "Deploy the network (bdq). Test days contradict it.", "bad"),
        (NETWORK, [1, 3], "Deploy the network (bdq). Test days cannot tell which is better.", "unsure"),
        (RULE, [1, 1], "Deploy the rule (pegged). Test days contradict it.", "bad"),
        (RULE, [7, 7], "Deploy the rule (pegged). Test days confirm it.", "good"),
        (RULE, [7, 9], "Deploy the rule (pegged). Test days cannot tell which is better.", "unsure"),
    ],
)
def test_test_days_judge_the_decision_and_never_change_it(deployment, network, headline, tone):
    costs = {"bdq": network} if deployment is NETWORK else {"bdq": [5, 5], "bdq_rejected": network}
    verdict = verdict_of(compared(execution(costs | {"pegged": 5}), deployment))
    assert (verdict.headline, verdict.tone) == (headline, tone)
    assert "decided on 9 validation days, never on test days" in verdict.sentences[0]
    assert "+0.60 bp (-0.10 to +1.30)" in verdict.sentences[0]


@pytest.mark.parametrize(("cost", "found"), [(15, "contradict"), (1, "confirm")])
def test_seeds_that_are_the_rule_do_not_blur_the_verdict_on_those_deployed(cost, found):
    table = execution({"bdq": [cost, cost, cost, 5, 5], "bdq_deployed": cost, "pegged": 5})
    assert said(table, NETWORK | {"seeds": [0, 1, 2]}).startswith(f"Deploy the network (bdq). Test days {found} it.")


def test_the_saving_is_over_all_sizes_and_its_interval_counts_the_seeds():
    table = execution({"bdq": [1, 3], "pegged": lambda day, stock, size: 4 + 2 * size})
    # The seeds' mean has a standard error of 1, and Student's t for two is 12.71.
    assert "+3.00 bp (-9.71 to +15.71) in markout and +3.00 bp (-9.71 to +15.71) in shortfall" in said(table)


def test_orders_are_paired_whatever_the_order_of_the_rows():
    def market(day, stock, size):
        return 7 * day + 3 * stock + size

    table = execution({"bdq": [market, market], "pegged": lambda *order: market(*order) + 2})
    assert "+2.00 bp (+2.00 to +2.00)" in said(table.take(np.random.default_rng(0).permutation(len(table))))


def test_one_day_decides_nothing():
    deployment = NETWORK | {"validation": VALIDATION | {"days": 1, "low": None, "high": None}}
    words = said(execution({"bdq": 1, "pegged": 5}, days=1, stocks=1, sizes=[0.01]), deployment)
    assert "cannot tell" in words and "1 validation day," in words and "On 1 test day," in words
    assert "+0.60 bp (no interval)" in words and "+4.00 bp (no interval)" in words and "nan" not in words


def test_a_run_with_no_decision_is_only_compared_with_the_best_rule():
    words = said(execution({"bdq": 1, "twap": 9, "passive": 3, "mine": 0}), None)
    assert words.startswith("On test days the network (bdq) cost less than the best rule (passive).")
    assert "Deploy" not in words and "validation" not in words and "hindsight" in words


def test_the_ensemble_own_executors_and_a_better_rule_are_named():
    costs = {"bdq": [1, 1, 5], "bdq_deployed": 0.5, "pegged": 5, "passive": 4, "twap": 9, "mine": 2}
    words = said(execution(costs), NETWORK | {"seeds": [0, 1]})
    assert "seeds 0 and 1 are deployed together" in words and "For 1 of 3 seeds, bdq is pegged itself" in words
    assert "the deployed network's saving on pegged was +4.50" in words and "by itself (bdq), it was +2.67" in words
    assert "your executor mine, the saving on pegged was +3.00" in words
    assert "In hindsight the best rule on test days was passive, whose saving on pegged was +1.00" in words
    assert "hindsight" not in said(execution(costs | {"passive": 6}))


def test_simulated_books_are_labelled_and_real_ones_are_given_alone():
    costs = {"bdq": lambda day, stock, size: 4 * stock, "pegged": 5}
    assert "simulated" not in said(execution(costs))
    assert "all trading was on simulated books" in said(execution(costs, simulated=2))
    mixed = said(execution(costs, simulated=1))
    assert "50.0% on simulated" in mixed and "On the real books alone it was +1.00" in mixed


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("shortfall_bps", lambda cost: cost + 9, "Shortfall favours pegged."),
        ("shortfall_bps", lambda cost: 2 * cost, "standard deviation of 20.1 bp, against 10.1 for pegged"),
        ("fill_rate", lambda share: share / 2, "bdq filled 50.0%"),
    ],
)
def test_what_markout_hides_is_said(column, change, words):
    table = execution({"bdq": 1, "pegged": 5})
    assert words in said(changed(table, "bdq", column, change)) and words not in said(table)


def test_the_console_fits_80_columns_and_shows_names_as_they_are(capsys):
    costs = {"bdq": [1, 30], "pegged": 5, "submit_and_leave": 9, "market": 384, "[bold]mine": 2, "x" * 90: 3}
    show_execution(execution(costs), NETWORK, "evaluation")
    lines = capsys.readouterr().out.strip().splitlines()
    assert lines[0] == "Deploy the network (bdq). Evaluation days cannot tell which is better."
    assert max(map(len, lines)) <= 80
    assert ["[bold]mine", "2.00", "+3.00", "±0.00", "2.00", "+3.00", "±0.00", "10.1"] in map(str.split, lines)
