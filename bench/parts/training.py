#!/usr/bin/env python3
"""Trains a small transformer on several numbers of ranks, and compares the bits of its weights.

With parts they must be the same, also in a job whose ranks are killed and replaced. Gloo's are shown beside them.
"""

import argparse
import io
import multiprocessing
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
import torch.distributed as dist
from torch import Tensor, nn
from transformer import Processes, Transformer, digest, on_ranks

import unisono
from unisono.torch_parts import GradientAccumulator

PARTS = 8
WORDS = 64
# By the percentage of the steps: the rank that is killed in the middle of one, and how many join before one.
KILLED = {15: 1, 45: 0, 60: 2, 61: 1}
JOINING = {30: 3, 80: 1}


class Trainer:
    def __init__(self, width: int = 32, depth: int = 2, tokens: int = 16) -> None:
        torch.manual_seed(0)
        self.model = Transformer(WORDS, tokens, width, 4, depth, dropout=0.1)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.003, fused=True)
        self.gradients = GradientAccumulator(self.model.parameters(), PARTS)
        self.tokens = tokens
        self.step = 0
        self.loss = 0.0

    def loss_of(self, part: int) -> Tensor:
        """Its text counts upward, from a random word in random strides."""
        torch.manual_seed(self.step * PARTS + part)  # So that Gloo's ranks draw the same.
        text = (torch.randint(WORDS, (4, 1)) + torch.randint(1, 4, (4, 1)) * torch.arange(self.tokens + 1)) % WORDS
        return nn.functional.cross_entropy(self.model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())

    def step_with_parts(self, world: unisono.Communicator, loss_of: Callable[[int], Tensor] | None = None) -> None:
        self.loss = self.gradients.backward(world, self.step, loss_of or self.loss_of)
        self.optimizer.step()
        self.step += 1

    def step_as_usual(self, rank: int, size: int, all_reduce: Callable[[Tensor], object]) -> None:
        """Autograd adds into one buffer, which is then reduced."""
        parameters = list(self.model.parameters())
        flat = torch.zeros(sum(parameter.numel() for parameter in parameters))
        for parameter, place in zip(parameters, flat.split([each.numel() for each in parameters]), strict=True):
            parameter.grad = place.view_as(parameter)
        for part in range(PARTS * rank // size, PARTS * (rank + 1) // size):
            (self.loss_of(part) / PARTS).backward()
        all_reduce(flat)
        self.optimizer.step()
        self.step += 1

    def catch_up(self, world: unisono.Communicator) -> None:
        """All take the state of the rank that has come farthest."""
        saved = io.BytesIO()
        torch.save((self.step, self.model.state_dict(), self.optimizer.state_dict()), saved)
        news = torch.empty(world.size, 2, dtype=torch.int64)
        world.all_gather(torch.tensor([self.step, saved.tell()]), news)
        root = int(news[:, 0].argmax())
        state = bytearray(saved.getvalue() if world.rank == root else int(news[root, 1]))
        world.broadcast(state, root)
        self.step, weights, moments = torch.load(io.BytesIO(state))
        self.model.load_state_dict(weights)
        self.optimizer.load_state_dict(moments)

    def result(self) -> tuple[str, float]:
        return digest(self.model.parameters()), self.loss


def with_parts(steps: int, identity: bytes, size: int, rank: int) -> tuple[str, float]:
    trainer = Trainer()
    with unisono.init(id=identity, rank=rank, size=size) as world:
        for _ in range(steps):
            trainer.step_with_parts(world)
    return trainer.result()


def with_gloo(steps: int, folder: str, size: int, rank: int) -> tuple[str, float]:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    trainer = Trainer()
    dist.init_process_group("gloo", f"file://{folder}/{size}", rank=rank, world_size=size)
    for _ in range(steps):
        trainer.step_as_usual(rank, size, dist.all_reduce)
    dist.destroy_process_group()
    return trainer.result()


class TroubledJob:
    """Begins with three ranks. Spare processes wait for the job's id, and then join."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.killed = {steps * percent // 100: rank for percent, rank in KILLED.items()}
        self.joining = {steps * percent // 100: count for percent, count in JOINING.items()}
        self.invitations = multiprocessing.get_context("fork").Queue()

    def run(self) -> list[tuple[str, float, list[int]]]:
        identity = unisono.create_id()
        processes = Processes()
        for rank in range(3):
            processes.start(lambda own: self.train(unisono.init(id=identity, rank=own, size=3, joinable=True)), rank)
        for _ in range(sum(JOINING.values())):
            processes.start(lambda: self.train(unisono.join(id=self.invitations.get(timeout=1800))[0], True))
        return processes.results(len(processes.all) - len(KILLED))

    def grow(self, world: unisono.Communicator, count: int) -> unisono.Communicator:
        for _ in range(count if world.rank == 0 else 0):
            self.invitations.put(world.id())
        for _ in range(6000):
            if world.newcomers() == count and (grown := world.grow()[0]):
                return grown
            time.sleep(0.01)
        raise SystemExit("Nobody joined.")

    def train(self, world: unisono.Communicator, is_new: bool = False) -> tuple[str, float, list[int]]:
        trainer = Trainer()
        sizes = [world.size]
        has_changed = is_new

        def die(_part: int) -> Tensor:
            os.kill(os.getpid(), signal.SIGKILL)

        while trainer.step < self.steps:
            try:
                is_first_try = not has_changed
                if is_first_try and trainer.step in self.joining:
                    world, has_changed = self.grow(world, self.joining[trainer.step]), True
                if has_changed:
                    trainer.catch_up(world)
                    has_changed = False
                sizes.append(world.size)
                is_doomed = is_first_try and self.killed.get(trainer.step) == world.rank
                trainer.step_with_parts(world, die if is_doomed else None)
            except (unisono.RankLostError, unisono.AbortedError):
                world, has_changed = world.shrink()[0], True
        world.barrier()
        return *trainer.result(), [now for before, now in pairwise([0, *sizes]) if now != before]


def compare_bits(steps: int, sizes: list[int]) -> None:
    print(f"| Ranks | Weights with parts, after {steps} steps | Loss | Weights with Gloo |\n|---|---|---|---|")
    digests = set()
    with tempfile.TemporaryDirectory() as folder:
        for size in sizes:
            ours = on_ranks(size, partial(with_parts, steps, unisono.create_id(), size))
            gloo = on_ranks(size, partial(with_gloo, steps, folder, size))
            digests |= {bits for bits, _ in ours}
            print(f"| {size} | {ours[0][0]} | {ours[0][1]:.6f} | {gloo[0][0]} |", flush=True)
    healed = TroubledJob(steps).run()
    digests |= {bits for bits, _, _ in healed}
    bits, loss, history = max(healed, key=lambda result: len(result[2]))
    print(f"| {' → '.join(map(str, history))}, killed and joining | {bits} | {loss:.6f} | |")
    if len(digests) != 1:
        raise SystemExit("The weights with parts differ.")


def time_steps(identity: bytes, size: int, rank: int) -> list[float]:
    trainer = Trainer(width=256, depth=4, tokens=64)
    with unisono.init(id=identity, rank=rank, size=size) as world:
        rivals = partial(trainer.step_as_usual, rank, size, world.all_reduce), partial(trainer.step_with_parts, world)
        times = []
        for rival in rivals * 11:
            world.barrier()
            began = time.perf_counter()
            rival()
            times.append(1000 * (time.perf_counter() - began))
    return [statistics.median(times[first::2]) for first in (2, 3)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", "--ranks", type=int, nargs="+", help="default: 1 2 3 5, or 2 with --time")
    parser.add_argument("--steps", type=int, default=200, help="at least 100")
    parser.add_argument("--time", action="store_true", help="time the steps of a larger model instead")
    options = parser.parse_args()
    if options.steps < 100:
        parser.error("there must be at least 100 steps")
    torch.set_num_threads(1)
    Trainer()  # It loads much of PyTorch, which the forked ranks then need not.
    if not options.time:
        compare_bits(options.steps, options.ranks or [1, 2, 3, 5])
        return
    print("| Ranks | ms a step as usual | With parts | Ratio |\n|---|---|---|---|")
    for size in options.ranks or [2]:
        usual, ours = on_ranks(size, partial(time_steps, unisono.create_id(), size))[0]
        print(f"| {size} | {usual:.1f} | {ours:.1f} | {ours / usual:.2f} |", flush=True)


if __name__ == "__main__":
    main()
