"""Data-parallel training that goes on when ranks die, and takes in new ones, with no checkpoint and no restart.

    unisono run -n 3 --replace 10 -- python examples/heal.py

Kill any of the processes that it lists. The weights come out the same, bit for bit, whatever you do.
"""

import argparse
import hashlib
import os
from functools import partial

import torch
from torch import nn

import unisono
from unisono.torch_parts import GradientAccumulator

MICRO_BATCHES = 8


def loss_of(model: nn.Module, _part: int) -> torch.Tensor:
    inputs = torch.randn(32, 16)  # The generator is seeded by the step and the part, whichever rank has that.
    return nn.functional.mse_loss(model(inputs), inputs.sin().sum(dim=1, keepdim=True))


def catch_up(world: unisono.Communicator, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Brings all ranks to the step of the furthest. A newcomer is at 0, and a failure can leave a rank one behind."""
    steps: list[int] = world.all_gather_object(step)
    furthest = max(steps)
    if min(steps) < furthest:
        root = steps.index(furthest)
        state = world.broadcast_object((model.state_dict(), optimizer.state_dict()), root)
        if step < furthest:
            model.load_state_dict(state[0])
            optimizer.load_state_dict(state[1])
    return furthest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=10000)
    parser.add_argument("--print-every", type=int, default=200)
    arguments = parser.parse_args()

    torch.set_num_threads(1)  # The bits of a product depend on it.
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    gradients = GradientAccumulator(model.parameters(), MICRO_BATCHES)

    world = unisono.init(joinable=True)  # In a replacement, this waits until the others admit it.
    step = 0
    pids: list[int] = []  # Empty whenever the ranks have changed.
    while step < arguments.steps:
        try:
            if not pids:
                step = catch_up(world, step, model, optimizer)
                pids = world.all_gather_object(os.getpid())
                continue
            loss = gradients.backward(world, step, partial(loss_of, model))
            optimizer.step()
            step += 1
            if world.rank == 0 and step % arguments.print_every == 0:
                print(f"step {step}, loss {loss:.5f}, {world.size} ranks, pids", *pids, flush=True)
            grown, _ = world.grow()
            if grown is not None:
                world, pids = grown, []
        except (unisono.RankLostError, unisono.TimedOutError, unisono.AbortedError):
            world, _ = world.shrink()
            pids = []

    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    if world.rank == 0:
        print("weights", hashlib.sha256(weights.tobytes()).hexdigest()[:16])


if __name__ == "__main__":
    main()
