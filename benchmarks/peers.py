"""Other libraries at the nearest job, beside ours in one run. It needs `make peers`."""

from pathlib import Path

import jax
import numpy as np
import tyro

from benchmarks.inputs import raw_bars, raw_books
from benchmarks.throughput import RULE, SETTINGS, Kernels, work_orders
from benchmarks.timing import compiled, repeated, report
from hrpm_jax.allocation.backtest import Schedule, run_backtest
from hrpm_jax.allocation.brokers import InstantBroker
from hrpm_jax.allocation.rules import Olmar
from hrpm_jax.config import override
from hrpm_jax.data.books.reader import read_books
from hrpm_jax.data.dataset import assemble
from hrpm_jax.market.matching import Resting, match
from hrpm_jax.market.recorded import to_tape
from hrpm_jax.market.wide import Wide
from hrpm_jax.workflows.study import Study

EPISODES, LEVELS = 256, 10


def numpy_match(book, flow, limit, quantity):
    """`match` for new limit orders of [tape, episode] on books of [tape, level]. None rests after its step."""
    left, premium = quantity.copy(), np.zeros(quantity.shape, np.float32)
    queue, through, at = np.zeros((3, *quantity.shape), np.int32)
    for level in range(book.asks.price.shape[1]):
        (ask, shown), (bid, ahead), (price, sold) = (
            (each.price[:, level, None], each.size[:, level, None]) for each in (book.asks, book.bids, flow.sold)
        )
        take = np.minimum(left, shown * (ask <= limit))
        left -= take
        premium += take.astype(np.float32) * (ask - book.mid[:, None])
        queue += ahead * (bid == limit)
        through += sold * (price < limit)
        at += sold * (price == limit)
    rested = np.minimum(left, np.maximum(np.maximum(through, through + at - queue) - (quantity - left), 0))
    return quantity - left, rested, premium, rested.astype(np.float32) * (limit - book.mid[:, None])


def against_numpy(kernels):
    """NumPy only matches, at prices and sizes made beforehand. Ours also runs the rule, keeps the queue and adds up."""
    ours, tapes = kernels.matching(32 * EPISODES), jax.device_get(kernels.training_set.validation)
    steps = [
        jax.tree.map(lambda field, step=step: field[:32, step].copy(), (tapes.books, tapes.flow))
        for step in range(kernels.steps)
    ]
    rung, quantity = kernels.rng.integers(-2, 2, EPISODES), kernels.rng.integers(1, 5000, (32, EPISODES), np.int32)
    limits = [np.where(rung < 0, book.bids.price[:, -1 - rung], book.asks.price[:, rung]) for book, _ in steps]
    theirs, fills = repeated(
        "NumPy matching",
        "order step",
        ours["episodes"] * len(steps),
        lambda: [numpy_match(*step, limit, quantity) for step, limit in zip(steps, limits, strict=True)],
        3,
    )
    book, flow = steps[5]
    flow = flow._replace(next_ask=jax.tree.map(np.zeros_like, flow.next_ask))
    _, expected = jax.vmap(jax.vmap(match, (0, None, None, 0, 0)))(
        Resting.nothing(quantity), book, flow, limits[5], quantity
    )
    np.testing.assert_allclose(fills[5], expected, rtol=1e-4, atol=1e-2)
    return [(ours, theirs)]


def feed_of(day):
    """A day's rows as hftbacktest's events: each row's trade, then a snapshot of each side."""
    import hftbacktest as hft

    time, events = day["timestamp"].to_numpy().astype("datetime64[ns]").astype(np.int64), []

    def add(kind, price, size):
        own = np.zeros(len(day), hft.event_dtype)
        own["ev"], own["exch_ts"], own["local_ts"] = kind | hft.EXCH_EVENT | hft.LOCAL_EVENT, time, time + 1
        own["px"], own["qty"] = price, size
        events.append(own)

    sold = day["trade_price"].to_numpy() == day["bid_price_1"].to_numpy()
    add(
        np.where(sold, hft.SELL_EVENT, hft.BUY_EVENT).astype(np.uint64) | hft.TRADE_EVENT,
        day["trade_price"],
        day["trade_size"],
    )
    for name, side in (("bid", hft.BUY_EVENT), ("ask", hft.SELL_EVENT)):
        add(side | hft.DEPTH_CLEAR_EVENT, day[f"{name}_price_{LEVELS}"], 0)
        for level in range(1, LEVELS + 1):
            add(side | hft.DEPTH_SNAPSHOT_EVENT, day[f"{name}_price_{level}"], day[f"{name}_size_{level}"])
    return np.stack(events, axis=1).ravel()


def against_hftbacktest(kernels, every):
    """The same generated days, with a row `every` few seconds. Both rest at the touch and decide every 30 seconds."""
    import hftbacktest as hft
    import numba

    @numba.njit
    def episode(market):
        decisions = 0
        while market.elapse(30 * 10**9) == 0:
            if decisions in market.orders(0) and market.orders(0).get(decisions).cancellable:
                market.cancel(0, decisions, False)
            market.clear_inactive_orders(0)
            decisions += 1
            market.submit_buy_order(0, decisions, market.depth(0).best_bid, 100, hft.GTC, hft.LIMIT, False)
        return decisions, market.position(0)

    def replay(feed):
        asset = hft.BacktestAsset().data(feed).linear_asset(1.0).constant_order_latency(1, 1).risk_adverse_queue_model()
        market = hft.ROIVectorMarketDepthBacktest(
            [asset.no_partial_fill_exchange().tick_size(0.01).lot_size(1).roi_lb(0).roi_ub(300)]
        )
        result = episode(market)
        market.close()
        return result

    bars = raw_bars(5, 4).take([day + 5 * stock for stock in range(4) for day in range(1, 5)])
    raw, rows = raw_books(bars, 390, every, LEVELS), 390 * 60 // every
    feeds = [feed_of(raw.slice(start, rows)) for start in range(0, len(raw), rows)]
    theirs, results = repeated(
        f"hftbacktest, a row every {every} s", "order decision", 1, lambda: list(map(replay, feeds)), 3
    )
    assert all(position > 0 for _, position in results)
    theirs["per_second"] *= sum(decisions for decisions, _ in results)

    def imported():
        tapes = [to_tape(day, (1, 1), 1e6, 0.01, 1, 780, LEVELS) for day in read_books(raw, "XNYS", SETTINGS.data)]
        return jax.device_put(jax.tree.map(lambda *fields: np.stack(fields), *tapes))

    importing, tapes = repeated("import", "", 1, imported, 3)
    sizes, work = np.float32(10 ** kernels.rng.uniform(-3, -1, (len(feeds), EPISODES))), len(feeds) * EPISODES * 780
    ours, _ = compiled(
        "matching",
        "order step",
        work,
        5,
        work_orders,
        RULE,
        tapes,
        np.ones(len(feeds), int),
        sizes,
        kernels.study.execution_params,
    )
    both = ours | {"name": "matching with its import", "per_second": work / (ours["seconds"] + importing["seconds"])}
    return [(ours, theirs), (both, theirs)]


def against_rejax(kernels):
    """Its double, dueling DQN on CartPole, at batch 1,024 with as many parameters, against our replay learner."""
    import rejax
    from flax import linen
    from rejax.networks import DuelingQNetwork, EpsilonGreedyPolicy

    ours, batch, iterations, epochs = kernels.replay(), 1024, 20, 16
    wanted = sum(field.size for field in jax.tree.leaves(kernels.training_set.policy.init(jax.random.PRNGKey(0), 1)))
    width = min(range(8, 128), key=lambda width: abs(width**2 + 9 * width + 3 - wanted))
    learner = rejax.DQN.create(env="CartPole-v1", num_envs=16, batch_size=batch, num_epochs=epochs, fill_buffer=0)
    learner = learner.replace(agent=EpsilonGreedyPolicy(DuelingQNetwork)((width, width), linen.relu, 2))
    state = learner.train_iteration(learner.init_state(jax.random.PRNGKey(0)))
    theirs, state = compiled(
        f"rejax DQN, {sum(field.size for field in jax.tree.leaves(state.q_ts.params))} parameters to our {wanted}",
        "gradient sample",
        batch * epochs * iterations,
        5,
        lambda state: jax.lax.fori_loop(0, iterations, lambda _, own: learner.train_iteration(own), state),
        state,
    )
    assert state.q_ts.step == epochs * iterations
    return [(ours, theirs)]


def against_universal():
    """OLMAR every day on 36 generated stocks. Ours also keeps a ledger in whole lots."""
    from universal import algos

    bars, days = raw_bars(5000, 36), 5000
    closes = bars.to_pandas().pivot(index="date", columns="symbol", values="close").reset_index(drop=True)
    theirs, result = repeated("universal-portfolios OLMAR", "day", days, lambda: algos.OLMAR(5, 10).run(closes), 2)
    history = Study.of(override(SETTINGS, {"market": {"commission": 0}}), assemble(bars)).history
    arguments = history, InstantBroker(), [Olmar(5, 10.0)], Wide.from_host(1e7), Schedule(range(days), 1)
    ours, record = repeated("OLMAR backtest", "day", days, lambda: run_backtest(*arguments), 5)
    agreed = np.abs(record.targets[100:, 0, 1:] - result.B.to_numpy(float)[101:, :36]).max(axis=1) < 0.01
    assert agreed.mean() > 0.99
    return [(ours, theirs)]


def main(json: Path | None = None):
    kernels = Kernels(5)
    pairs = [*against_numpy(kernels), *against_hftbacktest(kernels, 30), *against_hftbacktest(kernels, 2)]
    rows = [
        {
            "name": f"{ours['name']}, against {theirs['name']}",
            "ours": ours["per_second"],
            "theirs": theirs["per_second"],
        }
        | {
            "ratio": ours["per_second"] / theirs["per_second"],
            "unit": theirs["unit"],
            "spread": max(ours["spread"], theirs["spread"]),
        }
        for ours, theirs in (*pairs, *against_rejax(kernels), *against_universal())
    ]
    columns = {"their unit": ("unit", 1, ""), "ours a second": ("ours", 1, ",.0f"), "theirs": ("theirs", 1, ",.0f")}
    report(
        "Peers, on generated data",
        rows,
        columns | {"ratio": ("ratio", 1, ",.1f"), "spread": ("spread", 1, ".0%")},
        json,
    )


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
