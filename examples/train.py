"""Trains a small transformer with DDP or FSDP2. The only word that is Unisono's is the backend's name.

torchrun --nproc-per-node 2 train.py [--device cuda] [--fsdp]
"""

import argparse
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

VOCABULARY = 256


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.norms[0](x)
        heads = [part(normed).unflatten(-1, (-1, 16)).transpose(1, 2) for part in (self.query, self.key, self.value)]
        x = x + self.mix(nn.functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(nn.functional.gelu(self.up(self.norms[1](x))))


def make_model(device: torch.device, width: int = 64, depth: int = 2) -> nn.Sequential:
    torch.manual_seed(0)
    blocks = [Block(width) for _ in range(depth)]
    return nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, nn.Linear(width, VOCABULARY)).to(device)


def next_loss(model: nn.Module, device: torch.device, random: torch.Generator) -> torch.Tensor:
    """The task is to count on from a random token."""
    tokens = ((torch.randint(VOCABULARY, (8, 1), generator=random) + torch.arange(33)) % VOCABULARY).to(device)
    return nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


def train(model: nn.Module, device: torch.device, steps: int, seed: int) -> Iterator[float]:
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, foreach=False)
    random = torch.Generator().manual_seed(seed)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = next_loss(model, device, random)
        loss.backward()
        optimizer.step()
        yield loss.item()


def shard(model: nn.Sequential, device: torch.device) -> nn.Module:
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    for part in [*model[1:-1], model]:
        fully_shard(part, mesh=mesh)
    return model


def pick_device(kind: str) -> torch.device:
    if kind == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device(kind)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="unisono")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--fsdp", action="store_true")
    arguments = parser.parse_args()
    device = pick_device(arguments.device)
    dist.init_process_group(backend=arguments.backend)
    model = make_model(device)
    parallel = shard(model, device) if arguments.fsdp else nn.parallel.DistributedDataParallel(model)
    for step, loss in enumerate(train(parallel, device, 30, dist.get_rank()), 1):
        if dist.get_rank() == 0 and step % 10 == 0:
            print(f"step {step}: loss {loss:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
