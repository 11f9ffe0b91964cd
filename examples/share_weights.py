"""Rank 0 trains, and broadcasts its weights to inference processes on the same GPU, as RL post-training does.

unisono run -n 3 -- python share_weights.py
"""

import torch
from train import make_model, next_loss, pick_device, train

import unisono


def main() -> None:
    device = pick_device("cuda" if torch.cuda.is_available() else "cpu")
    stream = torch.cuda.current_stream() if device.type == "cuda" else None
    model = make_model(device)
    with unisono.init() as world:
        for update in range(3):
            if world.rank == 0:
                list(train(model, device, steps=10, seed=update))
            for weights in model.parameters():
                world.broadcast(weights, root=0, stream=stream)
            if world.rank != 0:
                with torch.no_grad():
                    loss = next_loss(model, device, torch.Generator().manual_seed(99)).item()
                world.check()
                print(f"update {update}: rank {world.rank} has loss {loss:.4f}\n", end="")


if __name__ == "__main__":
    main()
