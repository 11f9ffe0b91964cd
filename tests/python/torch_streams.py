"""Programs written for NCCL's backend. usage: torch_streams.py BACKEND DEVICE PROGRAM..."""

import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

BACKEND, DEVICE, *PROGRAMS = sys.argv[1:]
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
LONG = 2 << 20 if DEVICE == "cuda" else 64  # Floats. More than NCCL buffers.
STORE = dist.FileStore(os.environ["STORE"], SIZE)


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = torch.nn.Parameter(torch.tensor(2.0, device=DEVICE))

    def forward(self, values):
        return values * self.factor


def pipelines():
    from torch.distributed import pipelining

    one_stage, looped, v_shaped = [RANK], [RANK, RANK + SIZE], [RANK, 2 * SIZE - 1 - RANK]
    schedules = {
        "GPipe": one_stage,
        "1F1B": one_stage,
        "Interleaved1F1B": looped,
        "LoopedBFS": looped,
        "InterleavedZeroBubble": looped,
        "ZBVZeroBubble": v_shaped,
        "DualPipeV": v_shaped,
    }
    for name, own in schedules.items():
        count, batches = len(own) * SIZE, 2 * SIZE
        stages = [pipelining.PipelineStage(Scale(), index, count, torch.device(DEVICE)) for index in own]
        schedule = getattr(pipelining, "Schedule" + name)(
            stages if len(own) > 1 else stages[0], batches, loss_fn=lambda result, target: (result - target).mean()
        )
        ones = torch.ones(batches, LONG, device=DEVICE)
        schedule.step(*([ones] if 0 in own else []), **({"target": ones} if count - 1 in own else {}))
        for stage in stages:
            assert stage.submod.factor.grad.item() == 2 ** (count - 1), name


def messages():
    for turn in range(4):
        data = torch.full((LONG,), float(10 * turn + RANK), device=DEVICE)
        if RANK < 2:
            operation = dist.isend if turn % 2 == RANK else dist.irecv
            for work in dist.batch_isend_irecv([dist.P2POp(operation, data, 1 - RANK)]):
                work.wait()
            assert data.unique().tolist() == [10 * turn + turn % 2]
    if RANK >= 2:
        return
    own, other = torch.full((256,), float(RANK), device=DEVICE), torch.zeros(256, device=DEVICE)
    for sender in (0, 1):
        dist.send(own, 1 - RANK) if sender == RANK else dist.recv(other, 1 - RANK)
    other.fill_(-1)
    for work in [dist.isend(own, 1 - RANK), dist.irecv(other, 1 - RANK)]:
        work.wait()
    assert other.unique().tolist() == [1 - RANK]


def opposite_orders():
    groups = [dist.new_group(), dist.new_group()]
    data = torch.ones(2, 256, device=DEVICE)
    for which in (0, 1):
        dist.all_reduce(data[which], group=groups[which])
    assert data.unique().tolist() == [SIZE]
    for work in [dist.all_reduce(data[each], group=groups[each], async_op=True) for each in (RANK % 2, 1 - RANK % 2)]:
        work.wait()
    assert data.unique().tolist() == [SIZE**2]


def late_peer():
    data, arrived = torch.ones(256, device=DEVICE), torch.zeros(256, device=DEVICE)

    def calls():
        dist.all_reduce(data)
        dist.all_reduce(data, async_op=True).wait()
        ring = [dist.P2POp(dist.isend, data, (RANK + 1) % SIZE), dist.P2POp(dist.irecv, arrived, (RANK - 1) % SIZE)]
        for work in dist.batch_isend_irecv(ring):
            work.wait()

    calls()
    assert arrived.unique().tolist() == [SIZE**2]
    if RANK != 0:
        STORE.wait([f"returned {RANK - 1}"], timedelta(seconds=20))
    calls()
    STORE.set(f"returned {RANK}", "")
    assert arrived.unique().tolist() == [SIZE**4]


def graphs_of_sends():
    data, result = torch.full((SIZE,), float(RANK), device=DEVICE), torch.zeros(SIZE, device=DEVICE)
    dist.all_to_all_single(result, data)
    torch.cuda.synchronize()
    graphs = [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()]
    for graph in graphs:
        with torch.cuda.graph(graph):
            for _ in range(64):
                dist.all_to_all_single(result, data)
    for graph in graphs:
        result.fill_(-1)
        graph.replay()
        assert result.tolist() == list(range(SIZE))


def train_until_a_death(replays):
    data = torch.ones(256, device=DEVICE)

    def step():
        dist.all_reduce(data.fill_(1))

    step()
    torch.cuda.synchronize()
    if replays:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        step = graph.replay
    for number in range(200):
        dies = number == 5 and RANK == 1
        if dies:
            torch.cuda._sleep(10**10)
        step()
        if dies:
            time.sleep(0.2)
            print("dies at", time.time(), flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        print("step", number, data[0].item(), flush=True)


def death_in_replays():
    train_until_a_death(True)


def death_in_eager_calls():
    train_until_a_death(False)


dist.init_process_group(BACKEND, store=STORE, rank=RANK, world_size=SIZE, timeout=timedelta(seconds=60))
for program in PROGRAMS:
    globals()[program]()
    print(program, "is done", flush=True)
dist.barrier()
dist.destroy_process_group()
