"""Draws the ratios of Intel's benchmark, collective against size, with a panel for each suite and rank count."""

import math
from pathlib import Path

import matplotlib.pyplot as plt
from compare import name_size
from imb_results import Cell, by_collective, columns, mean_ratio, panels, sizes_of

# Colours follow the logarithm, so that twice as fast and twice as slow look equally strong.
DOUBLINGS = 2
WHITE_TEXT_FROM = 1.2


def draw(cells: list[Cell], file: Path) -> None:
    shown = panels(cells)
    heights = [1 + 0.22 * len(by_collective(own)) for own in shown.values()]
    width = 3.5 + 0.42 * max(len(sizes_of(own)) for own in shown.values())
    plt.rcParams |= {"svg.fonttype": "none", "font.size": 8}
    figure, axes = plt.subplots(
        nrows=len(shown), figsize=(width, sum(heights)), height_ratios=heights, squeeze=False, layout="constrained"
    )
    for panel, (title, own) in zip(axes[:, 0], shown.items(), strict=True):
        sizes, rows = sizes_of(own), by_collective(own)
        ratios = [[cell.ratio if cell else math.nan for cell in columns(row, sizes)] for row in rows.values()]
        ratios = [[*line, mean_ratio(row)] for line, row in zip(ratios, rows.values(), strict=True)]
        shades = [[math.log2(ratio) for ratio in line] for line in ratios]
        mesh = panel.pcolormesh(shades, cmap="RdBu", vmin=-DOUBLINGS, vmax=DOUBLINGS, edgecolors="white", linewidth=0.5)
        for y, line in enumerate(ratios):
            for x, ratio in enumerate(line):
                if not math.isnan(ratio):
                    colour = "white" if abs(shades[y][x]) > WHITE_TEXT_FROM else "black"
                    weight = "bold" if x == len(sizes) else "normal"
                    panel.text(x + 0.5, y + 0.5, f"{ratio:.2f}", ha="center", va="center", color=colour, weight=weight)
        labels = [name_size(size).replace(" ", "\n") for size in sizes] + ["mean"]
        panel.set_xticks([x + 0.5 for x in range(len(labels))], labels)
        panel.set_yticks([y + 0.5 for y in range(len(rows))], list(rows))
        panel.invert_yaxis()
        panel.tick_params(length=0)
        panel.set_frame_on(False)
        panel.set_title(f"{title}: geometric mean {mean_ratio(own):.2f}")
    bar = figure.colorbar(mesh, ax=axes, aspect=40, label="Intel MPI's time over Unisono's")
    ticks = range(-DOUBLINGS, DOUBLINGS + 1)
    bar.set_ticks(ticks, labels=[f"{2.0**tick:g}" for tick in ticks])
    figure.savefig(file, metadata={"Date": None, "Creator": None} if file.suffix == ".svg" else None)
