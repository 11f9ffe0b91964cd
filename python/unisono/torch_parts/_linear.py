from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor.parallel import ParallelStyle

from unisono import ArgumentError
from unisono.torch_parts._products import Cut, Product, Regroup
from unisono.torch_parts._ranks import Ranks, communicator_of, require_parts

_product: Callable[..., Tensor] = Product.apply
_regroup: Callable[..., Tensor] = Regroup.apply


def _operand(tensor: Tensor) -> Tensor:
    """This rank's share, in the type that autocast would give a linear layer."""
    local = tensor.to_local() if isinstance(tensor, DTensor) else tensor
    device = local.device.type
    is_cast = torch.is_autocast_enabled(device) and local.dtype != torch.float64
    return local.to(torch.get_autocast_dtype(device)) if is_cast else local


class _LinearInParts(ParallelStyle):  # type: ignore[misc]
    _cut_dimension: int  # Of the weight.

    def __init__(self, parts: int) -> None:
        self._parts = require_parts(parts)

    def apply(self, linear: nn.Module, ranks: Ranks) -> nn.Module:
        """Changes the layer in place, without a device mesh. It takes rank 0's parameters. Collective."""
        return self._divide(linear, ranks, None)

    def _apply(self, module: nn.Module, device_mesh: DeviceMesh) -> nn.Module:
        return self._divide(module, device_mesh.get_group(), device_mesh)

    @abstractmethod
    def _multiply(self, cut: Cut, data: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor: ...

    def _forward(self, linear: nn.Linear, cut: Cut, data: Tensor) -> Tensor:
        tokens = _operand(data).reshape(data.shape[:-1].numel(), data.size(-1))
        bias = None if linear.bias is None else _operand(linear.bias)
        result = self._multiply(cut, tokens, _operand(linear.weight), bias)
        return result.view(*data.shape[:-1], result.size(1))

    def _divide(self, linear: nn.Module, ranks: Ranks, mesh: DeviceMesh | None) -> nn.Module:
        if not isinstance(linear, nn.Linear):
            raise ArgumentError(f"unisono: only nn.Linear can be cut into parts, and not {type(linear).__name__}")
        if "forward" in vars(linear):
            raise ArgumentError("unisono: the layer has been cut into parts before, or has a forward of its own")
        cut = Cut(communicator_of(ranks), linear.weight.size(self._cut_dimension), self._parts)
        if cut.features < cut.parts:
            raise ArgumentError(f"unisono: {cut.features} features are too few for {cut.parts} parts")
        is_even = cut.parts % cut.world.size == 0 and cut.features % cut.world.size == 0
        for name, whole in list(linear.named_parameters(recurse=False)):
            local, placement = self._share_of(whole, cut)
            if mesh is not None and is_even:
                local = DTensor.from_local(local, mesh, [placement], run_check=False)
            linear.register_parameter(name, nn.Parameter(local, whole.requires_grad))
        linear.forward = partial(self._forward, linear, cut)
        return linear

    def _share_of(self, parameter: Tensor, cut: Cut) -> tuple[Tensor, Placement]:
        whole = parameter.detach()
        if self.src_data_rank is not None and not whole.is_meta:
            whole = whole.clone(memory_format=torch.contiguous_format)
            cut.world.broadcast(whole, self.src_data_rank)
        if self._cut_dimension >= whole.dim():
            return whole, Replicate()
        # In memory the cut dimension comes first, so that each part is one piece.
        local = whole.transpose(0, self._cut_dimension)[cut.own].clone(memory_format=torch.contiguous_format)
        return local.transpose(0, self._cut_dimension), Shard(self._cut_dimension)


class ColwiseParallel(_LinearInParts):
    """Cuts a linear layer's output features into `parts`, which the ranks share.

    The input is the same on all ranks. The output is this rank's features, or with `gather_output` all of them.
    """

    _cut_dimension = 0

    def __init__(self, parts: int, *, gather_output: bool = False) -> None:
        super().__init__(parts)
        self._gathers = gather_output

    def _multiply(self, cut: Cut, data: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        own = _product(data, weight, bias, cut, True)
        return _regroup(own, cut, True) if self._gathers else own


class RowwiseParallel(_LinearInParts):
    """Cuts a linear layer's input features into `parts`, which the ranks share.

    The input is this rank's features, or with `split_input` all of them. The output is the same on all ranks.
    """

    _cut_dimension = 1

    def __init__(self, parts: int, *, split_input: bool = False) -> None:
        super().__init__(parts)
        self._splits = split_input

    def _multiply(self, cut: Cut, data: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        whole = _product(_regroup(data, cut, False) if self._splits else data, weight.t(), None, cut, False)
        return whole if bias is None else whole + bias
