"""Training and tensor parallelism in PyTorch whose bits do not depend on the number of ranks. See docs/parts.md."""

from unisono.torch_parts._gradients import GradientAccumulator
from unisono.torch_parts._linear import ColwiseParallel, RowwiseParallel

__all__ = ["ColwiseParallel", "GradientAccumulator", "RowwiseParallel"]
