import hashlib
from collections.abc import Callable, Iterable

import torch

from unisono import Accumulator, ArgumentError
from unisono.torch_parts._ranks import Ranks, communicator_of, require_parts, share_of


class GradientAccumulator:
    """Data-parallel gradients over a fixed number of micro-batches, with the same bits on any number of ranks.

    It takes the place of DistributedDataParallel. All ranks must begin with the same parameters.
    """

    def __init__(self, parameters: Iterable[torch.Tensor], parts: int, *, seed: int = 0) -> None:
        self._parts = require_parts(parts)
        self._seed = seed
        self._parameters = [parameter for parameter in dict.fromkeys(parameters) if parameter.requires_grad]
        if not self._parameters or not all(parameter.is_floating_point() for parameter in self._parameters):
            raise ArgumentError("unisono: there must be parameters that require gradients, and all of real floats")
        self._gpus = sorted({parameter.device.index for parameter in self._parameters if parameter.is_cuda})
        # A part is the gradients, then for each whether it exists, and then the loss.
        self._lengths = [*(parameter.numel() for parameter in self._parameters), len(self._parameters) + 1]
        is_double = any(parameter.dtype == torch.float64 for parameter in self._parameters)
        self._part = torch.empty(sum(self._lengths), dtype=torch.float64 if is_double else torch.float32, device="cpu")
        *self._places, self._notes = self._part.split(self._lengths)
        self._sum = Accumulator(len(self._part), "float64" if is_double else "float32", "average", first=0)

    def backward(self, ranks: Ranks, step: int, loss_of: Callable[[int], torch.Tensor]) -> float:
        """Sets each parameter's `grad` to its mean over all parts, and returns the mean loss. Collective.

        It calls `loss_of(part)` for this rank's share of the parts, with PyTorch's generators seeded by the step and
        the part. It keeps nothing between calls, so after a failure the step can be made again with other ranks.
        """
        world = communicator_of(ranks)
        share = share_of(self._parts, world.rank, world.size)
        self._sum.reset(share.start)
        for parameter in self._parameters:
            parameter.grad = None
        with torch.random.fork_rng(self._gpus):
            for part in share:
                self._seed_generators(step, part)
                loss = loss_of(part)
                torch.autograd.backward(loss)
                self._take_gradients(loss.item())

        mean = torch.empty_like(self._part)
        world.all_reduce_parts(self._sum, mean, "average", total=self._parts)
        *gradients, notes = mean.split(self._lengths)
        *exists, mean_loss = notes.tolist()
        for parameter, gradient, is_used in zip(self._parameters, gradients, exists, strict=True):
            if is_used:
                parameter.grad = _laid_out_like(parameter, gradient.view(parameter.shape))
        return float(mean_loss)

    def _seed_generators(self, step: int, part: int) -> None:
        key = hashlib.blake2b(f"{self._seed} {step} {part}".encode(), digest_size=7).digest()
        for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in self._gpus)):
            generator.manual_seed(int.from_bytes(key, "little"))

    def _take_gradients(self, loss: float) -> None:
        notes = [float(parameter.grad is not None) for parameter in self._parameters]
        self._notes.copy_(torch.tensor([*notes, loss], dtype=self._notes.dtype))
        for parameter, place in zip(self._parameters, self._places, strict=True):
            if parameter.grad is None:
                place.zero_()
            else:
                place.view(parameter.shape).copy_(parameter.grad.detach().to_dense())
                parameter.grad = None
        self._sum.add(self._part)


def _laid_out_like(parameter: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
    """Fused optimizers walk a parameter and its gradient by the same offsets."""
    return gradient.to(parameter) if parameter.is_contiguous() else torch.empty_like(parameter).copy_(gradient)
