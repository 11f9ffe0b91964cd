"""Windows and resharding on PyTorch's CUDA tensors. Run it with two ranks."""

import torch

import unisono
from unisono import Shard

torch.cuda.set_device(0)
world = unisono.init()
peer = 1 - world.rank

with torch.cuda.stream(torch.cuda.Stream()):
    truth = torch.randn(64, 48, generator=torch.Generator().manual_seed(0)).cuda()
    rows = truth[32 * world.rank :][:32].clone()
    fused = torch.zeros(24, 128, dtype=torch.bfloat16, device="cuda")
    on_host = torch.zeros(64, 48)
    plan = world.reshard(
        {"w": Shard(rows, (64, 48), (32 * world.rank, 0))},
        {"w": [Shard(fused[:, 64:].t(), (64, 48), (0, 24 * world.rank)), Shard(on_host)]},
    )
    torch.cuda._sleep(100_000_000)
    rows *= 2
    plan.run()
    assert torch.equal(fused[:, 64:].t(), 2 * truth[:, 24 * world.rank :][:, :24].bfloat16())
    assert not fused[:, :64].any() and torch.equal(on_host, 2 * truth.cpu())

    stream = torch.cuda.current_stream()
    inbox = torch.zeros(8, device="cuda")
    with world.window(inbox) as window:
        window.put(torch.full((2,), world.rank + 1.0, device="cuda"), peer, 3, stream=stream)
        window.signal(peer, stream=stream)
        window.wait(peer, stream=stream)
        assert inbox.tolist() == [0, 0, 0, peer + 1, peer + 1, 0, 0, 0]
        assert torch.as_tensor(window.map(peer), device="cuda").view(torch.float32)[3] == world.rank + 1
        world.barrier()
print("passed\n", end="")
