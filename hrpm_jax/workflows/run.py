"""`hrpm run`: `pretrain`, `train` and `backtest` in turn, on data that is read once."""

import pyarrow as pa

from hrpm_jax.config import Settings
from hrpm_jax.runs.folder import locked
from hrpm_jax.workflows.backtest import backtest_in, index_on_test_days
from hrpm_jax.workflows.study import Study
from hrpm_jax.workflows.train import check_allocation, train_in
from hrpm_jax.workflows.trained import TrainedRun, require_test_days


def run(settings: Settings) -> pa.Table:
    """The whole system, in `settings.out`. Returns the rows of `metrics.csv`."""
    require_test_days(settings)
    study = Study.open(settings)
    check_allocation(study)
    index = index_on_test_days(study.settings, study)
    with locked(study.settings.out):
        train_in(study, report=False)
        return backtest_in(TrainedRun.load(study), index)
