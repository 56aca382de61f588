"""An executor, asked step by step as the market's books arrive. docs/live.md shows its use."""

from hrpm_jax.execution.live.instructions import Instruction, LimitOrder
from hrpm_jax.execution.live.parent_order import LiveExecutor, LiveOrder

__all__ = ["Instruction", "LimitOrder", "LiveExecutor", "LiveOrder"]
