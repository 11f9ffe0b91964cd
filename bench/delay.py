#!/usr/bin/env python3
"""A long cable for on_hosts, since many kernels lack netem: two TAP devices, joined by a process that holds each frame.

delay.py MILLISECONDS DEVICE DEVICE prints that process's id, and returns once the devices exist.
"""

import collections
import contextlib
import fcntl
import os
import select
import struct
import sys
import time

TUNSETIFF = 0x400454CA
TAP_WITHOUT_HEADER = 0x1002
LONGEST_LIFE = 3600


def open_tap(name: str) -> int:
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH", name.encode(), TAP_WITHOUT_HEADER))
    return tap


def carry(first: int, second: int, delay: float) -> None:
    frames: collections.deque[tuple[float, int, bytes]] = collections.deque()
    end = time.monotonic() + LONGEST_LIFE
    while (now := time.monotonic()) < end:
        while frames and frames[0][0] <= now:
            with contextlib.suppress(OSError):  # The device is not up yet.
                os.write(*frames.popleft()[1:])
        for tap in select.select([first, second], [], [], frames[0][0] - now if frames else 1)[0]:
            frames.append((time.monotonic() + delay, first + second - tap, os.read(tap, 65536)))


def main() -> None:
    taps = open_tap(sys.argv[2]), open_tap(sys.argv[3])
    if child := os.fork():
        print(child)
        return
    os.close(sys.stdout.fileno())
    carry(*taps, float(sys.argv[1]) / 1000)


if __name__ == "__main__":
    main()
