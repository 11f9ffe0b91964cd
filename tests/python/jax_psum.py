"""usage: jax_psum.py PORT. Each process of `unisono run` takes the first GPU."""

import os
import sys

import jax
import numpy as np

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
address = f"127.0.0.1:{sys.argv[1]}"
jax.distributed.initialize(address, size, rank, local_device_ids=[0], coordinator_bind_address=address)
total = jax.pmap(lambda own: jax.lax.psum(own, "ranks"), axis_name="ranks")
for length in 4, 1 << 20:
    values = np.arange(length, dtype=np.float32)
    assert np.array_equal(total((values + rank)[None])[0], size * values + sum(range(size)))
print("passed\n", end="")
