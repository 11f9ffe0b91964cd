"""Draws latency against size, with a panel for each collective."""

from pathlib import Path

import matplotlib.pyplot as plt
from peers import PEERS

LABELS = {
    "unisono": "Unisono",
    "unisono_alloc": "Unisono, unisono_alloc",
    "threads": "Unisono, threads",
    "intel": "Intel MPI",
    "mpich": "MPICH",
    "openmpi": "Open MPI",
    "ucc": "Open MPI with UCC",
}


def draw(times: dict[str, dict[tuple[str, int], float]], title: str, file: Path) -> None:
    collectives = list(dict.fromkeys(collective for collective, size in times["unisono"] if size != 0))
    plt.rcParams |= {"svg.fonttype": "none", "font.size": 9}
    figure, panels = plt.subplots(
        ncols=len(collectives),
        figsize=(2 + 2.4 * len(collectives), 4),
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    for panel, collective in zip(panels[0], collectives, strict=True):
        for name, own in times.items():
            points = sorted((size, time) for (kind, size), time in own.items() if kind == collective)
            panel.loglog(*zip(*points, strict=True), label=LABELS[name], linewidth=0.9 if name in PEERS else 2.2)
        panel.set_title(collective)
        panel.set_xticks([8, 1 << 10, 1 << 20, 1 << 27], ["8 B", "1 KiB", "1 MiB", "128 MiB"])
        panel.grid(alpha=0.3)
    panels[0][0].set_ylabel("microseconds (lower is better)")
    panels[0][0].legend()
    figure.suptitle(title)
    figure.savefig(file, metadata={"Date": None, "Creator": None})
