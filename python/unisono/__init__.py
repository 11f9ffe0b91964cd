"""Collective operations on host and CUDA memory.

world = unisono.init()
world.all_reduce(gradients)
"""

from unisono._arrays import Array, Blocks, Stream, TypeName, View
from unisono._call import Receipt
from unisono._calls import ANY_SOURCE, reduce_local
from unisono._communicator import Communicator, Store, create_id, init, join
from unisono._core import VERSION
from unisono._errors import (
    AbortedError,
    ArgumentError,
    Error,
    MismatchError,
    RankLostError,
    SettingError,
    TimedOutError,
    UnsupportedError,
)
from unisono._groups import Request, group, nonblocking, persistent
from unisono._memory import alloc, zeros
from unisono._operators import Op, Operator
from unisono._parts import Accumulator
from unisono._reshard import ReshardPlan, Shard
from unisono._state_dicts import shards_of
from unisono._windows import Window

__version__ = VERSION

__all__ = [
    "ANY_SOURCE",
    "AbortedError",
    "Accumulator",
    "ArgumentError",
    "Array",
    "Blocks",
    "Communicator",
    "Error",
    "MismatchError",
    "Op",
    "Operator",
    "RankLostError",
    "Receipt",
    "Request",
    "ReshardPlan",
    "SettingError",
    "Shard",
    "Store",
    "Stream",
    "TimedOutError",
    "TypeName",
    "UnsupportedError",
    "View",
    "Window",
    "alloc",
    "create_id",
    "group",
    "init",
    "join",
    "nonblocking",
    "persistent",
    "reduce_local",
    "shards_of",
    "zeros",
]
