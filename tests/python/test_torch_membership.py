"""Process groups that lose ranks, take new ones, and tell of their failures."""

import threading
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import ErrorType
from torch.distributed.distributed_c10d import SHRINK_ABORT, SHRINK_DEFAULT
from torch_ranks import TIMEOUT, backend_of, on_ranks, total

from unisono._torch import create_backend

needs_reconfigure = pytest.mark.skipif(not hasattr(dist, "_reconfigure"), reason="this PyTorch cannot reconfigure")


@pytest.mark.parametrize("flags", [SHRINK_DEFAULT, SHRINK_ABORT])
@on_ranks(4)
def test_shrinking_leaves_out_ranks_that_are_well(job, flags):
    assert total(1) == 4
    for leaver, left in [(1, [0, 2, 3]), (0, [2, 3])]:
        if job.rank == leaver:
            return job.meet("end")
        dist.shrink_group([leaver], shrink_flags=flags)
        assert (dist.get_rank(), dist.get_world_size()) == (left.index(job.rank), len(left))
        assert total(job.rank) == sum(left)
    job.meet("end")


@on_ranks(3)
def test_shrinking_follows_a_death(job):
    job.meet("started")
    if job.rank == 0:
        job.die()
    with pytest.raises(dist.DistBackendError, match="rank 0"):
        total(1)
    assert backend_of().get_error() == ErrorType.COMM_ERROR
    dist.shrink_group([0], shrink_flags=SHRINK_ABORT)
    assert total(job.rank) == 3
    assert backend_of().get_error() == ErrorType.SUCCESS


@on_ranks(3)
def test_shrinking_ends_calls_that_wait_for_a_stuck_rank(job):
    group = dist.new_group()
    if job.rank != 2:
        work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
        job.meet("posted", [0, 1])
        smaller = dist.shrink_group([2], group, SHRINK_ABORT)
        with pytest.raises(dist.DistBackendError, match="aborted"):
            work.wait()
        assert total(1, smaller) == 2
    assert total(1) == 3


def reconfigure(job, uuid, members, order=list, **options):
    job.store.set(f"handle/{uuid}/{job.rank}", dist._get_reconfigure_handle())
    handles = order(job.store.get(f"handle/{uuid}/{rank}").decode() for rank in members)
    dist._reconfigure(uuid, handles, **options).wait()


@needs_reconfigure
@on_ranks(3, starts=False)
def test_reconfiguring_drops_and_takes_ranks(job):
    job.start(enable_reconfigure=True)
    assert dist._supports_reconfigure()
    with pytest.raises(dist.DistBackendError, match="until it is reconfigured"):
        total(1)
    for uuid, members, order in [(1, [1, 0], list), (2, [2, 1, 0], set), (3, [2], list), (4, [2, 0, 1], list)]:
        if job.rank in members:
            reconfigure(job, uuid, members, order)
            ranks = sorted(members) if order is set else members
            assert (dist.get_rank(), dist.get_world_size()) == (ranks.index(job.rank), len(members))
            assert total(job.rank + 1) == sum(members) + len(members)
    job.meet("all three")
    if job.rank == 2:
        job.die()
    with pytest.raises(dist.DistBackendError):
        total(1)
    reconfigure(job, 5, [0, 1])
    assert total(1) == 2


@needs_reconfigure
@on_ranks(2, starts=False)
def test_a_refused_or_failed_reconfiguration_can_be_followed_by_another(job):
    job.start(enable_reconfigure=True)
    reconfigure(job, 1, [0, 1])
    own, other = (job.store.get(f"handle/1/{rank}").decode() for rank in (job.rank, 1 - job.rank))
    for uuid, handles, message in [
        (1, [own], "already used"),
        (2, [other], "not among"),
        (2, [], "not among"),
        (2, [own, own], "unique"),
        (2, [own, "gloo:1"], "not a handle"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            dist._reconfigure(uuid, handles)
    assert total(1) == 2
    if job.rank == 0:
        pending = dist.all_reduce(torch.ones(1), async_op=True)
        with pytest.raises(dist.DistBackendError, match="waited"):
            dist._reconfigure(2, [own, other], timeout=timedelta(seconds=0.1))
        with pytest.raises(dist.DistBackendError, match="aborted"):
            pending.wait()
    reconfigure(job, 3, [0, 1])
    assert total(1) == 2


@pytest.mark.parametrize("call", ["blocking", "async", "future", "message", "abort"])
@on_ranks(2)
def test_abort_hooks_run_once_before_the_error(job, call):
    target = dist.group.WORLD if hasattr(dist.ProcessGroup, "register_abort_hook") else backend_of()
    seen = []
    target.register_abort_hook(1, lambda: 1 / 0)
    target.register_abort_hook(2, lambda: seen.append(backend_of().get_error()))
    target.register_abort_hook(3, lambda: seen.append("removed"))
    target.unregister_abort_hook(3)
    with pytest.raises(ValueError, match="root"):
        dist.group.WORLD.broadcast(torch.ones(1), 7)
    assert total(1) == 2 and not seen
    job.meet("checked")
    if call == "abort":
        dist.group.WORLD.abort()
    elif job.rank == 1:
        job.die()
    for _ in range(2):
        with pytest.raises(RuntimeError, match="aborted" if call == "abort" else "rank 1"):
            if call == "message":
                dist.recv(torch.ones(1), 1)
            work = dist.all_reduce(torch.ones(1), async_op=call != "blocking")
            (work.get_future() if call == "future" else work).wait()
        assert len(seen) == 1
    assert call == "abort" or seen == [ErrorType.COMM_ERROR]


@on_ranks(2, starts=False)
def test_another_thread_aborts_a_bare_backend(job):
    backend = create_backend(job.store, job.rank, job.size, TIMEOUT)
    assert backend.get_error() == ErrorType.SUCCESS
    job.meet("made")
    if job.rank == 0:
        threading.Timer(0.1, backend.abort).start()
        with pytest.raises(dist.DistBackendError, match="aborted"):
            backend.allreduce([torch.ones(1)]).wait()
    job.meet("aborted")
    assert backend.get_error() == ErrorType.COMM_ERROR
