"""Tables of executors' results whose means and intervals can be worked out by hand."""

import numpy as np
import pyarrow as pa

from hrpm_jax.report.execution_verdict import Comparison
from hrpm_jax.report.scores import Scores
from tests.builders import dates

VALIDATION = {"days": 9, "gain_bps": 0.6, "low": -0.1, "high": 1.3}
NETWORK = {"deployed": "bdq", "seeds": [0], "evidence": 1.0, "validation": VALIDATION}
RULE = NETWORK | {"deployed": "pegged", "seeds": []}


def execution(costs, days=10, stocks=2, sizes=(0.001, 0.01), simulated=0):
    """Each executor's markout is a number, a function of the day, stock and size's place, or a list of them by seed.

    Shortfall is the markout, with 10 bp more for a buy and less for a sale. The first stocks' books are `simulated`.
    """
    stock, day, side, size = np.indices((stocks, days, 2, len(sizes))).reshape(4, -1)
    tables = []
    for name, seeds in costs.items():
        for seed, cost in enumerate(seeds if isinstance(seeds, list) else [seeds]):
            markout = np.zeros(len(day)) + (cost(day, stock, size) if callable(cost) else cost)
            same = {"passive_share": 0.5, "fill_rate": 1.0, "messages": 12, "orders": 8, "fills": 4}
            columns = {
                "executor": pa.repeat(name, len(day)),
                "seed": np.full(len(day), seed),
                "symbol": np.array([f"S{number:03}" for number in range(stocks)])[stock],
                "date": dates(days)[day],
                "side": np.array(["buy", "sell"])[side],
                "size_adv": np.array(sizes)[size],
                "shortfall_bps": markout + 10 - 20 * side,
                "markout_bps": markout,
                "markout_30s_bps": markout / 2,
                "markout_30min_bps": markout * 2,
                "markout_close_bps": markout * 3,
                "book": np.where(stock < simulated, "simulated", "real"),
            }
            tables.append(pa.table(columns | {key: np.full(len(day), value) for key, value in same.items()}))
    return pa.concat_tables(tables)


def changed(table, executor, column, change):
    values = table[column].to_numpy()
    values = np.where(table["executor"].to_numpy() == executor, change(values), values)
    return table.set_column(table.column_names.index(column), column, pa.array(values))


def compared(table, deployment=NETWORK, days="test"):
    return Comparison.of(Scores.of(table), deployment, days)
