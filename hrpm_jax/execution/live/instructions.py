"""What the caller is told to do, in shares and currency."""

from typing import Literal, NamedTuple

Action = Literal["wait", "new", "keep", "amend", "replace", "cancel"]


class LimitOrder(NamedTuple):
    """What should be working until the next step."""

    side: str
    quantity: float
    """Shares, in whole lots."""
    limit_price: float | None
    """None is a market order."""


class Instruction(NamedTuple):
    """What to do with the limit order, and what to send at market beside it."""

    action: Action
    order: LimitOrder | None
    """The limit order that should be working afterwards, in all."""
    market_quantity: float
    """Shares to send at market, before the limit order is changed."""
    ahead: float | None
    """Others' shares in front of `order`, by estimate. None with no order, or if its queue has never been in view."""
    change: float
    """For "amend", the shares to add, or if negative to cut. Otherwise 0."""
    added: float
    """The shares of `order` that joined later, and so are a second order behind the first."""


def action_for(working: int, wanted: int, keeps_place: bool) -> Action:
    """From the lots that are in the book, and those that should be."""
    if not working:
        return "new" if wanted else "wait"
    if not wanted:
        return "cancel"
    if not keeps_place:
        return "replace"
    return "keep" if wanted == working else "amend"
