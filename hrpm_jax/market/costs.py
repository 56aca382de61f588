"""A market's charges and limits, as arrays."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from hrpm_jax.config import Settings
from hrpm_jax.market.wide import Wide
from hrpm_jax.stats.metrics import USUAL_DAYS_A_YEAR


class CostModel(NamedTuple):
    buy_fee: Wide
    sale_fee: Wide
    """Commission and the tax on sales."""
    exchange_fee: Float[Array, ""]
    """The most that a maker or taker fee can add."""
    size_charge: Float[Array, ""]
    borrow_fee: Float[Array, ""]
    """On the value sold short, for the days from one trading day to the next."""
    shorting: Bool[Array, ""]
    gross_exposure: Float[Array, ""]
    same_day_sales: Bool[Array, ""]
    min_trade: Float[Array, ""]

    @staticmethod
    def of(settings: Settings, days_a_year: int = USUAL_DAYS_A_YEAR) -> CostModel:
        market = settings.market
        return CostModel(
            Wide.from_host(market.commission),
            Wide.from_host(market.commission + market.sales_tax),
            jnp.float32(market.highest_exchange_fee),
            jnp.float32(market.size_charge),
            jnp.float32(market.borrow_fee * settings.portfolio.period / days_a_year),
            jnp.bool_(market.shorting),
            jnp.float32(market.gross_exposure),
            jnp.bool_(market.same_day_sales),
            jnp.float32(settings.portfolio.min_trade),
        )
