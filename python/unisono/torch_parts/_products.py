"""Matrix products that are cut into parts.

A kernel's bits can depend on its operands' shapes, strides and alignment. So each part is a product of its own, and
looks the same to the kernel whichever rank holds it, beside whichever others.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from unisono import Communicator
from unisono.torch_parts._ranks import share_of

_ALIGNMENT = 64


def _plain(tensor: Tensor) -> Tensor:
    is_plain = tensor.stride() == (tensor.size(1), 1) and tensor.data_ptr() % _ALIGNMENT == 0
    return tensor if is_plain else tensor.new_empty(tensor.shape).copy_(tensor)


def _stream_of(tensor: Tensor) -> int | None:
    return torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else None


class Cut:
    """Features in parts, and parts among ranks. A tensor has a row for each token; a matrix, for each feature here."""

    def __init__(self, world: Communicator, features: int, parts: int) -> None:
        self.world = world
        self.features = features
        self.parts = parts
        starts = [features * part // parts for part in range(parts + 1)]
        shares = [share_of(parts, rank, world.size) for rank in range(world.size)]
        own = shares[world.rank]
        self.own = slice(starts[own.start], starts[own.stop])
        self._widths = [end - start for start, end in pairwise(starts[own.start : own.stop + 1])]
        self._widths_of_ranks = [starts[share.stop] - starts[share.start] for share in shares]

    def pieces(self, tensor: Tensor, dimension: int) -> list[Tensor]:
        return [_plain(piece) for piece in tensor.split_with_sizes(self._widths, dimension)]

    def spread(self, whole: Tensor, matrix: Tensor) -> Tensor:
        """From the whole of the other features to this rank's."""
        whole = _plain(whole)
        products = [whole.mm(piece.t()) for piece in self.pieces(matrix, 0)]
        return torch.cat(products, 1) if products else whole.new_empty(len(whole), 0)

    def collect(self, own: Tensor, matrix: Tensor) -> Tensor:
        """From this rank's features to the whole of the others."""
        products = list(map(torch.mm, self.pieces(own, 1), self.pieces(matrix, 0)))
        whole = own.new_empty(len(own), matrix.size(1))
        self.world.all_reduce_parts(products, whole, total=self.parts, stream=_stream_of(whole))
        return whole

    def gather(self, own: Tensor) -> Tensor:
        by_feature = own.new_empty(self.features, len(own))
        counts = [width * len(own) for width in self._widths_of_ranks]
        self.world.all_gatherv(own.t().contiguous(), by_feature, counts, stream=_stream_of(own))
        return by_feature.t().contiguous()


class Product(torch.autograd.Function):  # type: ignore[misc]
    """Spreading and collecting are each other's derivative. Only a product that spreads has its bias here."""

    @staticmethod
    def forward(context: Any, data: Tensor, matrix: Tensor, bias: Tensor | None, cut: Cut, spreads: bool) -> Tensor:
        context.save_for_backward(data, matrix)
        context.cut, context.spreads = cut, spreads
        result = cut.spread(data, matrix) if spreads else cut.collect(data, matrix)
        return result if bias is None else result.add_(bias)

    @staticmethod
    @once_differentiable  # type: ignore[misc]
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        data, matrix = context.saved_tensors
        cut: Cut = context.cut
        own, whole = (gradient, _plain(data)) if context.spreads else (data, _plain(gradient))
        pieces = cut.pieces(own, 1)
        of_data = of_matrix = of_bias = None
        if context.needs_input_grad[0]:
            of_data = cut.collect(gradient, matrix) if context.spreads else cut.spread(whole, matrix)
        if context.needs_input_grad[1]:
            of_matrix = torch.cat([matrix[:0], *(piece.t().mm(whole) for piece in pieces)])
        if context.needs_input_grad[2]:
            of_bias = torch.cat([gradient.new_empty(0), *(piece.sum(0) for piece in pieces)])
        return of_data, of_matrix, of_bias, None, None


class Regroup(torch.autograd.Function):  # type: ignore[misc]
    """Gathers all ranks' features, or takes this rank's of them. Each is the other's derivative."""

    @staticmethod
    def forward(context: Any, data: Tensor, cut: Cut, gathers: bool) -> Tensor:
        context.cut, context.gathers = cut, gathers
        return cut.gather(data) if gathers else data[:, cut.own].clone()

    @staticmethod
    @once_differentiable  # type: ignore[misc]
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient[:, context.cut.own] if context.gathers else context.cut.gather(gradient), None, None
