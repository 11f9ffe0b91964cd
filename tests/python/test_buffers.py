"""Every sort of buffer works, or gets a clear error."""

import array
import ctypes
import mmap
import random
from contextlib import suppress

import numpy as np
import pytest
from test_api import RANKS, on_ranks

import unisono


def shaped(shape, dtype="f8", order="C"):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype, order=order)


def test_ctypes_arrays_and_numbers():
    def body(world):
        row, table, one = (ctypes.c_float * 3)(1, 2, 3), (ctypes.c_int * 2 * 2)((1, 2), (3, 4)), ctypes.c_double(1.5)
        swapped, empty = (ctypes.c_int16.__ctype_be__ * 2)(200, 1), (ctypes.c_int * 0)()
        for data in (row, table, one, swapped, empty):
            world.all_reduce(data)
        assert (list(row), [list(line) for line in table]) == ([3, 6, 9], [[3, 6], [9, 12]])
        assert (one.value, list(swapped)) == (4.5, [600, 3])
        assert world.all_gather(row).tolist() == [[3, 6, 9]] * RANKS

    on_ranks(body)


class Pair(ctypes.Structure):
    _fields_ = [("key", ctypes.c_int), ("value", ctypes.c_double)]


class LongUnion(ctypes.Union):
    _fields_ = [("text", ctypes.c_char * 33), ("byte", ctypes.c_uint8)]


class ShortUnion(ctypes.Union):
    _fields_ = [("number", ctypes.c_float), ("bits", ctypes.c_int)]


@pytest.mark.parametrize("item", [Pair, LongUnion, ShortUnion, ctypes.c_wchar, ctypes.c_longdouble])
def test_ctypes_items_move_whole_and_do_not_reduce(item):
    sent = random.Random(1).randbytes(5 * ctypes.sizeof(item))

    def body(world):
        data = (item * 5).from_buffer_copy(sent) if world.rank == 1 else (item * 5)()
        world.broadcast(data, 1)
        assert bytes(data) == sent
        with pytest.raises(unisono.ArgumentError, match="can be moved but not reduced"):
            world.all_reduce(data)

    on_ranks(body)


def test_empty_zero_dimensional_and_mapped():
    def body(world):
        for order, dtype in ("C", "f4"), ("F", ">f4"), ("F", "M8[s]"), ("C", []):
            assert world.all_gather(np.zeros((2, 0), dtype, order)).shape == (RANKS, 2, 0)
        for dtype in "i2", ">i2":
            single = np.array(100, dtype)
            world.all_reduce(single)
            assert single == 300 and world.all_gather(single).tolist() == [300] * RANKS
        with mmap.mmap(-1, 4) as mapped:
            mapped[0] = 2
            world.all_reduce(mapped)
            assert mapped[0] == 6
        world.all_reduce(array.array("d"))

    on_ranks(body)


@pytest.mark.parametrize("dtype", ["u1", "i2", ">i2", "f4", ">f4", "f8", "c16", ">c8"])
@pytest.mark.parametrize("shape", [(2, 3), (17, 35), (3, 1, 4), (2, 3, 4, 5), (3, 2, 1, 2, 3)])
def test_ranks_may_differ_in_order_and_byte_order(shape, dtype):
    values = shaped(shape) % 80 * (1 + 2j if "c" in dtype else 1)

    def body(world):
        own = np.dtype(dtype).newbyteorder("=") if world.rank == 1 else dtype
        data = values.astype(own, order="C" if world.rank == 2 else "F")
        assert (world.all_gather(data) == values).all()
        world.all_reduce(data)
        assert (data == RANKS * values).all()

    on_ranks(body)


@pytest.mark.parametrize("dtype", ["S3", "V24"])
def test_fortran_order_with_items_of_any_size(dtype):
    values = np.frombuffer(random.Random(2).randbytes(19 * 3 * 18 * np.dtype(dtype).itemsize), dtype).reshape(19, 3, 18)

    def body(world):
        data = np.asfortranarray(values) if world.rank == 0 else np.zeros_like(values, order="CF"[world.rank - 1])
        world.broadcast(data)
        assert data.tobytes("C") == values.tobytes("C")

    on_ranks(body)


def test_fortran_outputs_keep_what_the_call_does_not_write():
    def body(world):
        out = np.full((RANKS, 4), -1.0, order="F")
        world.all_gatherv(np.full(2, float(world.rank)), out, unisono.Blocks([2] * 3, [0, 4, 8]))
        assert out.tolist() == [[rank, rank, -1, -1] for rank in range(RANKS)]
        data = shaped((2, 3), order="F")
        world.exscan(data, out=data)
        assert (data == max(world.rank, 1) * shaped((2, 3))).all()
        unisono.reduce_local(shaped((2, 3)), data, "min")
        assert (data == shaped((2, 3))).all()

    on_ranks(body)


def test_copies_follow_groups_and_requests():
    def body(world):
        data = shaped((4, 5), order="F")
        with unisono.group(), unisono.group():
            world.all_reduce(data)
            data += 1  # A group reads its inputs when it ends.
        assert (data == 3 * (shaped((4, 5)) + 1)).all()
        with unisono.persistent() as step:
            world.all_reduce(data)
        for factor in (1, 2):
            data[...] = factor * shaped((4, 5))
            step.start()
            while factor == 2 and not step.test():
                pass
            step.wait()
            assert (data == 3 * factor * shaped((4, 5))).all()
        data[...] = 1
        step.wait()
        with unisono.nonblocking() as request:
            world.all_reduce(data)
        with pytest.raises(unisono.ArgumentError, match="only one call at a time"):
            world.all_reduce(data)
        del request
        with pytest.raises(unisono.ArgumentError, match="only one call at a time"), unisono.group():
            world.all_reduce(data)
            world.scan(data)
        with pytest.raises(KeyError), unisono.group():
            world.all_reduce(data)
            raise KeyError
        world.all_reduce(data)
        assert (data == 9).all()

    on_ranks(body)


MOVED_TYPES = [
    "M8[ns]",
    ">m8[s]",
    "U5",
    "S3",
    "V7",
    "g",
    "i2,f8",
    np.dtype([("at", "M8[D]"), ("xy", "f4", 2)], align=True),
]


@pytest.mark.parametrize("dtype", MOVED_TYPES, ids=str)
def test_any_dtype_is_moved(dtype):
    whole = np.arange(6 * RANKS * np.dtype(dtype).itemsize, dtype=np.uint8).view(dtype).reshape(RANKS, 2, 3)

    def same(one, other):
        fields = one.dtype.names or [...]
        return one.dtype == other.dtype and all(one[name].tobytes() == other[name].tobytes() for name in fields)

    def body(world):
        rank = world.rank
        own = whole[rank].copy(order="F" if rank == 1 else "C")
        assert same(world.all_gather(own), whole)
        assert same(world.scatter(whole if rank == 2 else None, root=2), whole[rank : rank + 1])
        assert same(world.all_gatherv(whole[: rank % 2]), whole[:1])
        got = np.zeros((3, 3), dtype, "F")
        with unisono.group():
            world.send(own, (rank + 1) % RANKS)
            receipt = world.receive_from(got, shorter=True)
        assert (receipt.source, receipt.count) == ((rank - 1) % RANKS, 6)
        assert same(got[:2], whole[rank - 1])

    on_ranks(body)


@pytest.mark.parametrize(("first", "second"), [("M8[s]", "M8[ms]"), ("U2", "S8"), ("i4,f4", "f4,i4"), ("M8[s]", "i8")])
@pytest.mark.parametrize("call", ["broadcast", "message"])
def test_different_dtypes_of_one_size_are_a_mismatch(call, first, second):
    def body(world):
        data = np.zeros(2, second if world.rank else first)
        if call == "message" and world.rank == 0:
            world.send(data, 1)
        else:
            with pytest.raises(unisono.MismatchError):
                world.broadcast(data) if call == "broadcast" else world.receive(data, 0)
        with suppress(unisono.MismatchError):  # Closing may report it again.
            world.close()

    on_ranks(body, 2)


def test_view_reads_any_array_as_it_lies():
    def body(world):
        pairs = np.array([(abs(world.rank - 1), world.rank)], "f4,i4")
        world.all_reduce(unisono.View(pairs, "float32_indexed"), "minloc")
        assert pairs.tolist() == [(0, 1)]
        data = np.array([b"abcd"]) if world.rank == 0 else np.zeros(1, ">u4")
        world.broadcast(unisono.View(data, "uint8"))
        assert data.tobytes() == b"abcd"

    on_ranks(body)


def test_pytorch_transposes_and_other_types():
    import torch

    def body(world):
        values = torch.arange(6.0).reshape(2, 3)
        data = torch.nn.Parameter(values.T.contiguous().T if world.rank else values.clone())
        world.all_reduce(data)
        assert torch.equal(data, RANKS * values)
        gathered = world.all_gather(data)
        assert torch.equal(gathered, data.expand(RANKS, 2, 3)) and not gathered.requires_grad
        scales = torch.full((2,), world.rank, dtype=torch.uint8).view(torch.float8_e8m0fnu)
        assert world.all_gather(scales).view(torch.uint8).tolist() == [[0, 0], [1, 1], [2, 2]]
        share = world.scatter(torch.arange(6, dtype=torch.bfloat16) if world.rank == 0 else None)
        assert share.dtype == torch.bfloat16 and share.tolist() == [2 * world.rank, 2 * world.rank + 1]
        for bad in (values.to_sparse(), values.to("meta"), values.cfloat().conj(), values[:, ::2]):
            with pytest.raises(unisono.ArgumentError):
                world.all_reduce(bad)

    on_ranks(body)


def read_only(data):
    data.flags.writeable = False
    return data


def released():
    view = memoryview(bytearray(4))
    view.release()
    return view


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((4, 4))[:, :2], "not C-contiguous, nor in Fortran order"),
        (np.ones(4)[::-1], "not C-contiguous"),
        (np.ones(4, ">f4")[::2], "not C-contiguous"),
        (np.ones(4, "f4,i2")["f0"], "not C-contiguous"),
        (memoryview(bytearray(4))[::2], "not C-contiguous"),
        (np.lib.stride_tricks.as_strided(np.ones(1), (4,), (0,)), "not C-contiguous"),
        (np.frombuffer(bytearray(17), "f8", 2, 1), "not aligned"),
        (read_only(np.ones((2, 3), order="F")), "read-only"),
        (read_only(np.zeros(2, "M8[s]")), "read-only"),
        (np.array([None, 1]), "holds Python objects"),
        (np.zeros(2, "i4,O"), "holds Python objects"),
        (unisono.View(np.array([None]), "uint8"), "holds Python objects"),
        ((ctypes.py_object * 2)(1, 2), "holds Python objects"),
        ((ctypes.c_char_p * 2)(), "or pointers"),
        (np.zeros(2, "i4,f8")[["f0"]], "view of some fields"),
        (unisono.View(np.zeros(1, "S3"), "int16"), "whole elements"),
        ("text", "not an array"),
        (released(), "not an array"),
        (1.5, "is a number"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_what_cannot_be_an_output_is_refused(data, message):
    with unisono.init() as world:
        with pytest.raises(unisono.ArgumentError, match=message):
            world.receive(data, 0, timeout=5)
        world.barrier()
