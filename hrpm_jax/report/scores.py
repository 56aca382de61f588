"""The rows of `execution.parquet`, laid out so that executors can be compared order by order."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hrpm_jax.stats.intervals import Estimate, mean_by_days

RULES = ("pegged", "passive", "nevmyvaka", "submit_and_leave", "twap", "vwap", "market")
NETWORKS = ("bdq", "bdq_deployed", "bdq_rejected")
MARKOUT, SHORTFALL = "markout_bps", "shortfall_bps"
_ORDER_KEYS = ("size_adv", "symbol", "date", "side")
_LABELS = ("executor", "seed", "book", *_ORDER_KEYS)


class Scores(NamedTuple):
    """Every executor's results on the same orders."""

    orders: dict[str, np.ndarray]
    """Each order's `size_adv`, `symbol`, `date`, `side` and `book`."""
    results: dict[str, dict[str, np.ndarray]]
    """By executor and column, as [seed, order]."""

    @staticmethod
    def of(execution: pa.Table) -> Scores:
        codes, values = {}, {}
        for name in set(_LABELS) & set(execution.column_names):
            encoded = execution[name].combine_chunks().dictionary_encode()
            codes[name], values[name] = encoded.indices.to_numpy(), encoded.dictionary.to_numpy(zero_copy_only=False)
        columns = {name: execution[name].to_numpy() for name in execution.column_names if name not in _LABELS}
        keys = [name for name in ("seed", *_ORDER_KEYS) if name in codes]
        place = np.ravel_multi_index([codes[name] for name in keys], [len(values[name]) for name in keys])
        results = {}
        for code, executor in enumerate(values["executor"]):
            own = np.flatnonzero(codes["executor"] == code)
            rows = own[np.argsort(place[own], kind="stable")].reshape(len(np.unique(codes["seed"][own])), -1)
            results[executor] = {name: column[rows] for name, column in columns.items()}
        orders = {name: values[name][codes[name][rows[0]]] for name in ("book", *_ORDER_KEYS) if name in codes}
        return Scores(orders, results)

    @property
    def executors(self) -> list[str]:
        return list(self.results)

    @property
    def days(self) -> int:
        return len(np.unique(self.orders["date"]))

    @property
    def real(self) -> np.ndarray:
        """Which orders were worked on real books."""
        return self.orders["book"] == "real"

    def has(self, column: str) -> bool:
        """Runs of older formats lack some columns."""
        return all(column in own for own in self.results.values())

    def seeds(self, executor: str) -> int:
        return len(self.results[executor][MARKOUT])

    def mean(self, executor: str, column: str) -> float:
        return float(self.results[executor][column].mean())

    def deviation(self, executor: str) -> float:
        """The standard deviation of a single order's shortfall, by any of the seeds."""
        values, orders = self.results[executor][SHORTFALL], len(self.real)
        return float(values.std() * np.sqrt(orders / (orders - 1))) if orders > 1 else np.nan

    def per_fill(self, executor: str, column: str) -> float:
        own = self.results[executor]
        return float(own[column].sum() / max(own["fills"].sum(), 1))

    def savings(self, executor: str, reference: str, column: str = MARKOUT) -> np.ndarray:
        """How much less an executor cost than the reference, as [seed, order]."""
        return self.results[reference][column] - self.results[executor][column]

    def saving(self, executor: str, reference: str, column: str = MARKOUT) -> Estimate:
        return mean_by_days(self.savings(executor, reference, column), self.orders["date"])

    def only(self, orders: np.ndarray) -> Scores:
        return Scores(
            {name: values[orders] for name, values in self.orders.items()},
            {
                executor: {name: values[:, orders] for name, values in own.items()}
                for executor, own in self.results.items()
            },
        )

    def of_executors(self, *executors: str) -> Scores:
        return Scores(self.orders, {name: self.results[name] for name in executors})

    def by(self, key: str) -> dict:
        """The scores for each value of one of the orders' columns, as first met."""
        encoded = pa.array(self.orders[key]).dictionary_encode()
        codes = encoded.indices.to_numpy()
        groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        return dict(zip(encoded.dictionary.to_pylist(), map(self.only, groups), strict=True))
