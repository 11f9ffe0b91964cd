"""The medians of Intel's benchmark: their file, their means and their tables."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import geometric_mean

from compare import name_size, name_time, print_rows

OVERLAP = "overlap"


@dataclass(frozen=True)
class Cell:
    """Microseconds, or percent in the suite OVERLAP."""

    suite: str
    ranks: int
    collective: str
    size: int
    runs: int
    intel: float
    unisono: float
    openmpi: float | None = None

    @property
    def ratio(self) -> float:
        return self.intel / self.unisono


def save(cells: list[Cell], file: Path) -> None:
    file.write_text("[\n" + ",\n".join(json.dumps(asdict(cell)) for cell in cells) + "\n]\n")


def load(files: list[Path]) -> list[Cell]:
    """Of two measurements of one cell, that in the later file counts."""
    cells = [Cell(**fields) for file in files for fields in json.loads(file.read_text())]
    return list({(cell.suite, cell.ranks, cell.collective, cell.size): cell for cell in cells}.values())


def grouped(cells: Iterable[Cell], key: Callable[[Cell], str]) -> dict[str, list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(key(cell), []).append(cell)
    return groups


def panels(cells: list[Cell]) -> dict[str, list[Cell]]:
    """The times of each suite and rank count, by title."""
    times = sorted((cell for cell in cells if cell.suite != OVERLAP), key=lambda cell: (cell.suite, cell.ranks))
    return grouped(times, lambda cell: f"{cell.suite}, {cell.ranks} ranks")


def by_collective(cells: list[Cell]) -> dict[str, list[Cell]]:
    return grouped(cells, lambda cell: cell.collective)


def mean_ratio(cells: list[Cell]) -> float:
    """Each collective weighs the same, also the barrier with its one size."""
    return geometric_mean(geometric_mean(cell.ratio for cell in own) for own in by_collective(cells).values())


def sizes_of(cells: list[Cell]) -> list[int]:
    return sorted({cell.size for cell in cells if cell.size != 0}) or [0]


def columns(own: list[Cell], sizes: list[int]) -> list[Cell | None]:
    """A barrier has no size, and stands in the first column."""
    by_size = {cell.size or sizes[0]: cell for cell in own}
    return [by_size.get(size) for size in sizes]


def print_panel(title: str, cells: list[Cell], describe: Callable[[Cell], str]) -> None:
    sizes = sizes_of(cells)
    rows = [[title, *map(name_size, sizes), "Geometric mean"]]
    for collective, own in by_collective(cells).items():
        texts = [describe(cell) if cell else "" for cell in columns(own, sizes)]
        rows.append([collective, *texts, f"{mean_ratio(own):.2f}"])
    print_rows(rows)


def panels_by_peer(cells: list[Cell]) -> list[tuple[str, str, list[Cell]]]:
    """Each with its peer and title. Open MPI's times stand in the place of Intel MPI's."""
    by_peer = {"Intel MPI": cells, "Open MPI": [replace(cell, intel=cell.openmpi) for cell in cells if cell.openmpi]}
    return [(peer, title, panel) for peer, own in by_peer.items() for title, panel in panels(own).items()]


def report(cells: list[Cell], with_times: bool) -> None:
    for peer, title, panel in panels_by_peer(cells):
        if with_times:
            heading = f"{title}, µs: {peer} / Unisono"
            print_panel(heading, panel, lambda cell: f"{name_time(cell.intel)} / {name_time(cell.unisono)}")
        print_panel(f"{title}: {peer}'s time over Unisono's", panel, lambda cell: f"{cell.ratio:.2f}")
    for peer, title, panel in panels_by_peer(cells):
        means = {collective: mean_ratio(own) for collective, own in by_collective(panel).items()}
        weakest = min(means, key=means.__getitem__)
        worst = min(panel, key=lambda cell: cell.ratio)
        print(
            f"{title}, {min(cell.runs for cell in panel)} runs beside {peer}: "
            f"{mean_ratio(panel):.2f} over {len(means)} collectives; weakest {weakest}, {means[weakest]:.2f}; "
            f"worst cell {worst.collective} at {name_size(worst.size)}, {worst.ratio:.2f}"
        )
    for cell in cells:
        if cell.suite == OVERLAP:
            print(
                f"{cell.collective} of {name_size(cell.size)}, {cell.ranks} ranks: "
                f"{cell.unisono:.0f}% hides behind computing, and {cell.intel:.0f}% with Intel MPI"
            )
