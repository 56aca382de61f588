"""The audit of the user's own strategies, in a folder of the first format."""

import shutil
from pathlib import Path

import jax.numpy as jnp
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from flax import struct

from hrpm_jax import api
from hrpm_jax.cli import main
from hrpm_jax.runs.folder import OWN_STRATEGIES
from hrpm_jax.workflows.look_ahead import audit_executor
from hrpm_jax.workflows.samples import draw_samples

pytestmark = pytest.mark.xdist_group("audits")
ALL_CLEAR = "No earlier decision changed"


def ahead(values):
    return jnp.roll(values, -1, axis=0)


LOOKS = {
    "nothing": lambda tape: tape.books.mid / tape.books.mid[0] + tape.profile,
    "past trades": lambda tape: (tape.books.sold.size.sum(axis=1) + tape.traded) / 1e4,
    "next trades": lambda tape: ahead(tape.books.sold.size.sum(axis=1)) / 1e4,
    "day's volume": lambda tape: jnp.full(tape.steps + 1, tape.traded[-1] / 1e4),
    "next mid": lambda tape: ahead(tape.books.mid) / tape.books.mid,
    "next tick": lambda tape: ahead(tape.books.tick) / tape.books.tick,
    "next depth": lambda tape: ahead(tape.books.asks.size[:, -1]) / 1e4,
    "day's high": lambda tape: tape.books.mid.max() / tape.books.mid,
    "next mid at one step": lambda tape: jnp.ones(tape.steps + 1).at[6].set(tape.books.mid[7] / tape.books.mid[6]),
}


@struct.dataclass
class Looking:
    """Its pace follows what it looks at: a function of the tape, or a field of the step's book."""

    at: str = struct.field(pytree_node=False)

    def observe(self, tape, side, order):
        return LOOKS[self.at](tape) if self.at in LOOKS else None

    def act(self, seen, book, order, step, remaining):
        if seen is None:
            seen = book.sold.size.sum() / 1e4 if self.at == "sold" else book.bought.price[0] / book.mid
        return api.Child(jnp.float32(api.MARKET), (1 + seen) * remaining / 10)


@struct.dataclass
class Momentum(api.Memoryless):
    power: float = 1.0
    lookback = 5

    def decide(self, memory, past, weights):
        return memory, api.in_proportion((past.closes[-1] / past.closes[0]) ** self.power, past, weights)


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "formats" / "v1", tmp_path / "saved"))
    return api.settings_of("run", portfolio={"compare": False})


def command_says(capsys):
    capsys.readouterr()
    status = main(["audit", "--out", "run"])
    printed = "".join(capsys.readouterr())
    assert (ALL_CLEAR in printed) == (status == 0)
    return status, printed


@pytest.mark.parametrize("at", [*LOOKS, "sold", "bought"])
def test_every_way_of_reading_ahead_is_caught_and_reading_the_past_is_not(settings, at):
    findings = audit_executor(draw_samples(api.load_data(settings)).test, Looking(at))
    assert any(finding.changed for finding in findings) == (at not in ("nothing", "past trades", "sold", "bought"))
    assert any(finding.changed_later for finding in findings)


def test_results_of_an_executor_that_reads_ahead_never_pass(settings, capsys, monkeypatch):
    before = (settings.out / "metrics.csv").read_bytes()
    with pytest.raises(api.UserError, match="your executor Looking looks ahead"):
        api.backtest(settings, executor=Looking("next mid"))
    assert (settings.out / "metrics.csv").read_bytes() == before

    monkeypatch.setattr("hrpm_jax.workflows.backtest.check_own_executors", lambda *given: None)  # as released
    api.backtest(settings, executor=Looking("next mid"))
    status, printed = command_says(capsys)
    assert status == 2 and "your own executor" in printed and "api.audit(" in printed
    with pytest.raises(api.UserError, match="not as it is now"):
        api.audit(settings, executor=Looking("nothing"))
    assert any(finding.changed for finding in api.audit(settings, executor=Looking("next mid")))
    assert ALL_CLEAR not in capsys.readouterr().out

    (settings.out / OWN_STRATEGIES).unlink()  # as the first format has it
    assert command_says(capsys)[0] == 2
    api.backtest(settings)
    assert command_says(capsys)[0] == 0


def test_results_of_your_own_allocator_pass_only_once_it_is_checked(settings, capsys):
    api.backtest(settings, {"momentum": Momentum()})
    assert command_says(capsys)[0] == 2
    with pytest.raises(api.UserError, match=r"allocator momentum \(not as it is now"):
        api.audit(settings, {"momentum": Momentum(2.0)})
    assert not any(finding.changed for finding in api.audit(settings, {"momentum": Momentum()}))
    assert "risk_parity, momentum, ridge_top_k" in capsys.readouterr().out

    # The first release kept no record, and had no rule of that name.
    (settings.out / OWN_STRATEGIES).unlink()
    (settings.out / "metrics.csv").write_text("strategy\nhrpm\nucrp\nmomentum\n")
    status, printed = command_says(capsys)
    assert status == 2 and "your own allocator momentum" in printed


def test_a_folder_with_no_record_is_judged_by_its_comparison_of_executors(settings, capsys):
    status, printed = command_says(capsys)
    assert status == 0 and "no record" in printed
    pq.write_table(pa.table({"executor": ["twap", "custom"]}), settings.out / "comparison.parquet")
    assert command_says(capsys)[0] == 2
