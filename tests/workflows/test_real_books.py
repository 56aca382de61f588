import pandas as pd
import pytest

from hrpm_jax.workflows.pretrain import pretrain
from hrpm_jax.workflows.run import run
from tests.builders import settings_with


@pytest.mark.slow
def test_both_levels_on_real_books_and_no_order_on_a_book_that_the_executor_has_seen(shared, tmp_path):
    data = {"books": shared / "books" / "taiwan", "exchange": "XTAI"}
    execution = pretrain(settings_with(**data, out=tmp_path / "executor")).to_pandas()
    markout = execution.groupby("executor")["markout_bps"].mean()
    assert set(execution["book"]) == {"real"}
    assert markout["bdq"] < markout["pegged"] + 0.5
    assert markout["pegged"] < 1.4

    # An earlier split puts some of the executor's training and validation days among the test days.
    split, portfolio = (
        {"train_end": "2023-05-05", "validation_end": "2023-05-17"},
        {"learners": ["hrpm"], "compare": False},
    )
    run(
        settings_with(
            **data, split=split, portfolio=portfolio, seeds=1, executor=tmp_path / "executor", out=tmp_path / "run"
        )
    )
    trades = pd.read_parquet(tmp_path / "run" / "trades.parquet")
    assert set(trades["book"]) == {"real", "simulated"}
    assert ((trades["book"] == "real") == (trades["date"] >= execution["date"].min())).all()
