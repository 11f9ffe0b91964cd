import array
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import unisono

RANKS = 3


def on_ranks(body, size=RANKS):
    """The ranks are threads, so nothing here finishes unless calls release the GIL."""
    meeting = unisono.create_id()

    def run(rank):
        with unisono.init(id=meeting, rank=rank, size=size, timeout=30) as world:
            body(world)

    with ThreadPoolExecutor(size) as pool:
        list(pool.map(run, range(size)))


def test_reductions():
    def body(world):
        mine = np.arange(6.0).reshape(2, 3) + world.rank
        out = np.zeros((2, 3))
        world.all_reduce(mine, " MAX ", out=out)
        assert out.ravel().tolist() == [2, 3, 4, 5, 6, 7]
        world.scan(mine, out=out)
        assert out[0, 0] == [0, 1, 3][world.rank]
        world.exscan(mine, out=out)
        assert out[0, 1] == [1, 1, 3][world.rank]
        world.reduce(mine, "average", root=1, out=out if world.rank == 1 else None)
        assert world.rank != 1 or out[1, 2] == 6
        part = np.zeros(2)
        world.reduce_scatter(mine, part)
        assert part.tolist() == [3 + 6 * world.rank, 6 + 6 * world.rank]
        part = np.zeros(world.rank)
        world.reduce_scatterv(mine, unisono.Blocks([0, 1, 2], [0, 5, 0]), part, "min")
        assert part.tolist() == [[], [5], [0, 1]][world.rank]
        world.all_reduce(mine)
        unisono.reduce_local(mine, mine)
        assert mine[0].tolist() == [6, 12, 18]

    on_ranks(body)


def test_data_movement():
    def body(world):
        rank = world.rank
        everyone, own = np.zeros(3, np.int32), np.array([rank + 1], np.int32)
        world.all_gather(own, everyone)
        assert everyone.tolist() == [1, 2, 3]
        everyone += 10 * rank
        world.all_to_all(everyone)
        assert everyone.tolist() == [rank + 1, rank + 11, rank + 21]
        world.scatter(everyone if rank == 2 else None, own, root=2)
        world.gather(own, everyone if rank == 0 else None)
        world.broadcast(everyone)
        assert everyone.tolist() == [3, 13, 23]
        varied = np.full(rank, rank, np.int32)
        world.all_gatherv(varied, everyone, [0, 1, 2])
        assert everyone.tolist() == [1, 2, 2]
        world.scatterv(everyone * 2 if rank == 0 else None, [0, 1, 2], varied)
        world.gatherv(varied, everyone if rank == 1 else None, [0, 1, 2], root=1)
        assert rank != 1 or everyone.tolist() == [2, 4, 4]
        received = np.zeros(3 * rank, np.int32)
        world.all_to_allv(np.full(3, rank, np.int32), [0, 1, 2], received, [rank] * 3)
        assert received.tolist() == np.repeat([0, 1, 2], rank).tolist()
        world.fan_in(1)
        world.fan_out(2)
        world.barrier()
        assert world.counters()["calls"] == 12

    on_ranks(body)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float16", "float32", "complex64", "complex128", "bool"])
def test_types_come_from_the_array(dtype):
    def body(world):
        data = np.ones(5, dtype)
        world.all_reduce(data)
        assert data.tolist() == np.full(5, RANKS).astype(dtype).tolist()

    on_ranks(body)


def test_plain_buffers_and_views():
    def body(world):
        numbers = array.array("i", [world.rank])
        world.all_reduce(numbers)
        assert numbers[0] == 3
        pairs = np.array([(abs(world.rank - 1), world.rank)], "f4,i4")
        world.all_reduce(unisono.View(pairs.view(np.uint8), "float32_indexed"), "minloc")
        assert pairs.tolist() == [(0, 1)]
        text = bytearray(3)
        world.all_gather(b"abc"[world.rank : world.rank + 1], text)
        assert text == b"abc"
        world.broadcast(b"xyz" if world.rank == 1 else text, root=1)
        assert text == (b"abc" if world.rank == 1 else b"xyz")

    on_ranks(body)


def test_groups_and_requests():
    def body(world):
        got = np.zeros(100_000)
        with unisono.group():
            world.send(np.full(100_000, float(world.rank)), (world.rank + 1) % RANKS)
            world.receive(got, (world.rank - 1) % RANKS)
        assert (got == (world.rank - 1) % RANKS).all()
        with unisono.nonblocking() as request:
            world.all_reduce(np.ones(100_000), out=got)
        request.wait()
        assert request.test() and (got == 3).all()
        with unisono.persistent() as step:
            world.all_reduce(got)
        for _ in range(2):
            step.start()
            step.wait()
        with pytest.raises(KeyError), unisono.group():
            world.all_reduce(got)
            raise KeyError
        assert (got == 27).all()

    on_ranks(body)


def test_own_operators():
    def append_digit(left, right, element_type):
        np.frombuffer(right, element_type)[:] += 10 * np.frombuffer(left, element_type)

    def body(world):
        data = np.array([world.rank + 1.0])
        world.all_reduce(data, unisono.Operator.of(append_digit))
        world.all_reduce(data, unisono.Operator.scaled_sum(np.array([float(world.rank)])))
        assert data[0] == 123 * 3
        with pytest.raises(unisono.Error, match="ZeroDivisionError"):
            world.all_reduce(data, unisono.Operator.of(lambda *_: 1 / 0))

    on_ranks(body)


def test_communicators_from_others_and_from_a_store():
    class Store(dict):
        set = dict.__setitem__

    store = Store()

    def body(world):
        part = world.split(None if world.rank == 1 else 0, key=-world.rank)
        assert (part and part.rank) == [1, None, 0][world.rank]
        pair = world.subset([1, 2])
        assert (pair and pair.size) == [None, 2, 2][world.rank]
        unisono.init(store=store, rank=world.rank, size=RANKS).barrier()
        survivors, finished = world.duplicate().shrink()
        assert (survivors.size, finished) == (RANKS, 0)

    on_ranks(body)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda world: world.all_reduce(np.ones(8)[::2]), "not C-contiguous"),
        (lambda world: world.all_reduce(b"abc"), "read-only"),
        (lambda world: world.all_reduce([1, 2]), "not an array"),
        (lambda world: world.all_reduce(np.ones(2), "total"), "choices are sum, product"),
        (lambda world: world.all_reduce(np.ones(2), "bitwise_or"), "float64 has no bitwise_or"),
        (lambda world: world.all_reduce(np.ones(2), out=np.ones(2, "f4")), "float64, but the output float32"),
        (lambda world: world.all_gather(np.ones(2), np.ones(3)), "has 3 elements, but the call needs 2"),
        (lambda world: world.all_gatherv(np.ones(2), np.ones(2), unisono.Blocks([2], [1])), "needs 3"),
        (lambda world: world.gather(np.ones(2), None), "output is None"),
        (lambda world: world.barrier(timeout=0), "above zero"),
        (lambda world: world.barrier(stream="default"), "'default' is not a stream"),
    ],
)
def test_bad_arguments_are_refused_and_change_nothing(call, message):
    with unisono.init() as world:
        with pytest.raises(unisono.ArgumentError, match=message):
            call(world)
        world.barrier()
    with pytest.raises(ValueError, match="closed"):
        world.barrier()


def test_mismatch_is_an_exception_with_the_librarys_message():
    with pytest.raises(unisono.MismatchError, match=r"rank 2: +all_reduce\(count=3, float64, sum\)"):
        on_ranks(lambda world: world.all_reduce(np.ones(world.rank + 1)))


def test_ctrl_c_interrupts_a_wait():
    meeting = unisono.create_id()
    with ThreadPoolExecutor(1) as pool:
        joining = pool.submit(unisono.init, id=meeting, rank=1, size=2)
        world = unisono.init(id=meeting, rank=0, size=2, timeout=30)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=lambda: (time.sleep(0.2), os.kill(os.getpid(), signal.SIGINT))).start()
    with pytest.raises(KeyboardInterrupt):
        world.barrier()
    signal.signal(signal.SIGINT, previous)
    with pytest.raises(unisono.AbortedError, match="interrupted"):
        joining.result().check()


class EmptyStore(dict):
    set = dict.__setitem__


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("way", ["id", "store", "address"])
def test_ctrl_c_interrupts_set_up(way, rank, monkeypatch):
    arguments = {"rank": rank, "size": 2}
    if way == "id":
        arguments["id"] = unisono.create_id()
    elif way == "store":
        arguments["store"] = EmptyStore()
    else:
        arguments = {}
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("UNISONO_ADDRESS", f"@interrupted-{os.getpid()}")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupt = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    start = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            interrupt.start()
            unisono.init(timeout=30, **arguments)
    finally:
        interrupt.cancel()
        signal.signal(signal.SIGINT, previous)
    # A signal that is ignored still raises, once the timeout has ended the wait.
    assert time.monotonic() - start < 15


FORKING_PROGRAM = """
import os, signal, sys, unisono

with unisono.init() as world:
    data = bytearray(1)
    with unisono.nonblocking() as request:
        world.receive(data, 0)
    child = os.fork()
    if child == 0:
        signal.alarm(30)
        for name in ("wait", "test") if sys.argv[1] == "waits" else ():
            try:
                getattr(request, name)()
            except unisono.ArgumentError as error:
                print("refused" if "forked child" in str(error) else error, flush=True)
        del request
        with unisono.init() as own:
            own.barrier()
        sys.exit(0)
    status = os.waitpid(child, 0)[1]
    world.send(b"x", 0)
    request.wait()
    print(status, data.decode())
"""


@pytest.mark.parametrize(("child", "refusals"), [("waits", 2), ("drops", 0)])
def test_a_forked_child_is_refused_its_parents_request_and_may_drop_it(run, child, refusals):
    assert run(sys.executable, "-c", FORKING_PROGRAM, child).splitlines() == ["refused"] * refusals + ["0 x"]


def test_the_command_runs_python_ranks_without_pytorch(run):
    program = "import sys, unisono; a = bytearray([1]); unisono.init().all_reduce(a); assert a[0] == 2"
    output = run("unisono", "run", "-n", 2, "--", sys.executable, "-c", program + "; print('torch' in sys.modules)")
    assert output.count("False") == 2


def test_pytorch_tensors(device):
    import torch

    def body(world):
        stream = torch.cuda.Stream() if device == "cuda" else None
        for dtype in (torch.bfloat16, torch.float8_e4m3fn):
            data = torch.nn.Parameter(torch.ones(1000, device=device).to(dtype))
            world.all_reduce(data)
            world.all_reduce(data, stream=stream)
            if stream:
                stream.synchronize()
            assert data.float().unique().tolist() == [9]

    on_ranks(body)


def test_a_gpu_array_is_told_which_stream_must_wait_for_it():
    class Refusing:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, *, stream=-1):
            raise BufferError(f"refuses stream {stream}")

    with unisono.init() as world:
        for given, told in ((None, 1), (0, 1), (4096, 4096)):
            with pytest.raises(unisono.ArgumentError, match=f"refuses stream {told}$"):
                world.all_reduce(Refusing(), stream=given)


def test_a_read_only_gpu_array_is_no_output():
    class ReadOnly:
        """It hides the flag from consumers that do not ask for a version, as JAX does."""

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, *, stream, max_version=None):
            data = np.ones(3)
            data.flags.writeable = max_version is None
            return data.__dlpack__(max_version=max_version)

    with unisono.init() as world:
        with pytest.raises(unisono.ArgumentError, match="the output is read-only"):
            world.all_reduce(ReadOnly())
        out = np.zeros(3)
        world.all_reduce(ReadOnly(), out=out)
        assert out.tolist() == [1, 1, 1]


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_blocking_call_waits_for_the_current_pytorch_stream(device):
    import torch

    def body(world):
        data = torch.ones(1000, device=device)
        world.all_reduce(data)  # The first call loads kernels, which waits for the whole GPU.
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(500_000_000)
            data.fill_(2)
            world.all_reduce(data)
            assert data.unique().tolist() == [6]

    on_ranks(body)


def test_arrays_in_shared_memory():
    import torch

    def body(world):
        for data in (unisono.zeros((30, 100), "float32"), unisono.zeros((30, 100), torch.bfloat16)):
            data += 1
            world.all_reduce(data)
            assert data.shape == (30, 100) and (data == 3).all()
        assert len(unisono.zeros(0, torch.int8)) == len(unisono.zeros(0, np.int8)) == 0

    on_ranks(body)


def test_cupy_arrays():
    cupy = pytest.importorskip("cupy")

    def body(world):
        data = cupy.asarray(np.ones(1000))
        world.all_reduce(data)
        world.all_reduce(data, stream=cupy.cuda.get_current_stream().ptr)
        stream = cupy.cuda.Stream(non_blocking=True)
        world.all_reduce(data, stream=stream)
        assert (data.get(stream=stream) == 27).all()
        assert world.counters()["device_to_host_bytes"] == 0

    on_ranks(body)


def test_a_call_waits_for_the_current_cupy_stream():
    cupy = pytest.importorskip("cupy")
    slow_fill = cupy.ElementwiseKernel(
        "float64 value", "float64 out", "for (int ms = 0; ms < 300; ++ms) __nanosleep(1000000); out = value"
    )

    def body(world):
        data = slow_fill(1, cupy.empty(1000))
        world.all_reduce(data)  # The first call loads kernels, which waits for the whole GPU.
        for value, stream in enumerate((None, cupy.cuda.Stream(non_blocking=True)), start=2):
            with cupy.cuda.Stream(non_blocking=True):
                slow_fill(value, data)
                world.all_reduce(data, stream=stream)
                assert (data.get(stream=stream) == RANKS * value).all()

    on_ranks(body)
