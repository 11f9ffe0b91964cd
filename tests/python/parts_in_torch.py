"""Runs under torchrun on four ranks, with a device and a backend. The first n ranks must get what one gets alone."""

import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import parallelize_module

import unisono
from unisono.torch_parts import ColwiseParallel, GradientAccumulator, RowwiseParallel

DEVICE, BACKEND = sys.argv[1:]


def assert_same_bits(left, right):
    torch.testing.assert_close(left, right, rtol=0, atol=0)


class Learner(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        torch.manual_seed(1)
        self.words = nn.Embedding(20, 24, sparse=True)
        self.layers = nn.Sequential(nn.Linear(24, 40), nn.Dropout(dropout), nn.Tanh(), nn.Linear(40, 3))
        self.transposed = nn.Parameter(torch.randn(3, 3).t())
        self.narrow = nn.Parameter(torch.ones(3, dtype=torch.bfloat16))
        self.only_in_part_three = nn.Parameter(torch.ones(()))
        self.unused = nn.Parameter(torch.ones(2))
        self.to(DEVICE)

    def forward(self, part):
        words = torch.arange(part, part + 9, device=DEVICE)
        loss = (self.layers(self.words(words)) @ self.transposed * self.narrow).square().mean()
        return loss * self.only_in_part_three if part == 3 else loss


def train(ranks, parts):
    model = Learner(0.3)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    gradients = GradientAccumulator(model.parameters(), parts)
    generator = torch.get_rng_state()
    losses = []
    for step in range(4):
        losses.append(gradients.backward(ranks, step, model))
        optimizer.step()
    assert torch.equal(generator, torch.get_rng_state())
    return losses, model.state_dict()


def gradients_are_the_mean(ranks):
    ours, plain = Learner(0), Learner(0)
    loss = GradientAccumulator(ours.parameters(), 7).backward(ranks, 0, ours)
    expected = sum(plain(part) for part in range(7)) / 7
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    assert ours.unused.grad is None and ours.transposed.grad.stride() == ours.transposed.stride()
    for own, other in zip(ours.parameters(), plain.parameters(), strict=True):
        if other.grad is not None:
            tolerance = 0.05 if own.dtype == torch.bfloat16 else 1e-4
            torch.testing.assert_close(own.grad, other.grad.to_dense(), rtol=tolerance, atol=1e-5)


def randomness_differs_by_seed_step_and_part(alone):
    weight = torch.ones(1, requires_grad=True, device=DEVICE)
    draws = []

    def draw(_part):
        draws.append(torch.rand(1, dtype=torch.float64, device=DEVICE).item())
        return weight.sum()

    for seed, step in (0, 0), (0, 1), (1, 0), (0, 0):
        GradientAccumulator([weight], 2, seed=seed).backward(alone, step, draw)
    assert len(set(draws)) == 6 and draws[:2] == draws[6:]


def layers(seed=0):
    torch.manual_seed(seed)
    sizes = {"up": (50, 132), "down": (132, 50), "head": (50, 37), "tail": (37, 5)}
    return nn.ModuleDict({name: nn.Linear(*size, bias=name != "tail") for name, size in sizes.items()}).to(DEVICE)


def plan(parts):
    return {
        "up": ColwiseParallel(parts),
        "down": RowwiseParallel(parts),
        "head": ColwiseParallel(parts, gather_output=True),
        "tail": RowwiseParallel(parts, split_input=True),
    }


def evaluate(model):
    """Outputs and input gradients. After one step of descent, those also tell of the parameters' gradients."""
    results = []
    for shape, is_narrow in ((2, 7, 50), False), ((50,), False), ((3, 50), True), ((0, 50), False):
        data = torch.randn(shape, generator=torch.Generator().manual_seed(2)).to(DEVICE).requires_grad_()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=is_narrow):
            out = model.tail(model.head(model.down(model.up(data).relu())))
        assert out.dtype == (torch.bfloat16 if is_narrow else torch.float32)
        out.square().sum().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= parameter.grad / 64
                parameter.grad = None
        results += [out.detach(), data.grad]
    return results


def applied(ranks, parts):
    model = layers()
    for name, style in plan(parts).items():
        style.apply(model[name], ranks)
    return model


def bad_layers_are_refused(alone):
    for message, call in {
        "only nn.Linear": lambda: ColwiseParallel(2).apply(nn.ReLU(), alone),
        "3 features are too few for 4 parts": lambda: RowwiseParallel(4).apply(nn.Linear(3, 8), alone),
        "cut into parts before": lambda: ColwiseParallel(2).apply(applied(alone, 2).up, alone),
        "number of parts is 0": lambda: GradientAccumulator(layers().parameters(), 0),
        "parameters that require gradients": lambda: GradientAccumulator([], 2),
        "neither a communicator": lambda: ColwiseParallel(2).apply(nn.Linear(2, 2), "world"),
    }.items():
        with pytest.raises(unisono.ArgumentError, match=message):
            call()


def main():
    torch.set_num_threads(1)
    dist.init_process_group(BACKEND)
    world = unisono.init(id=share_id(), rank=dist.get_rank(), size=dist.get_world_size())
    alone = world.split(world.rank)
    bad_layers_are_refused(alone)
    randomness_differs_by_seed_step_and_part(alone)
    gradients_are_the_mean(None)
    trained = {parts: train(alone, parts) for parts in (2, 11)}
    evaluated = {parts: evaluate(applied(alone, parts)) for parts in (2, 12)}
    torch.testing.assert_close(evaluated[12][:4], evaluate(layers())[:4], rtol=1e-3, atol=1e-4)

    for size in 2, 3, 4:
        group = dist.new_group(list(range(size)))
        some = world.subset(range(size))
        if some is None:
            continue
        for parts, expected in trained.items():
            assert_same_bits(train(group if parts == 2 else some, parts), expected)
        for parts, expected in evaluated.items():
            assert_same_bits(evaluate(applied(some, parts)), expected)
            model = parallelize_module(layers(world.rank), DeviceMesh.from_group(group, DEVICE), plan(parts))
            assert isinstance(model.down.weight, DTensor) == (parts % size == 0)
            if parts % size == 0:
                assert_same_bits(model.down.weight.full_tensor(), layers().down.weight)
            assert_same_bits(evaluate(model), expected)
    dist.destroy_process_group()


def share_id():
    identity = [unisono.create_id() if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(identity)
    return identity[0]


main()
