#!/usr/bin/env python3
"""Runs other people's MPI programs with and without the drop-in, and fails if it changes what they give.

programs: Debian's quantum-espresso (with quantum-espresso-data), lammps and libpetsc-real-dev, under Open MPI.
mpi4py:   the test suite in mpi4py's source package. The Python that runs this needs that package's wheel.
overhead: what a call that is handed down costs.
huge:     the drop-in's tests with more than 2 GiB, which need 9 GB of memory.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[1]
PRIVATE_NETWORK = ROOT / "tests/support/in_private_network"
Command = list[str | Path]

SILICON = """&control
  pseudo_dir = '/usr/share/espresso/pseudo', disk_io = 'none'
/
&system
  ibrav = 2, celldm(1) = 10.26, nat = 2, ntyp = 1, ecutwfc = 30
/
&electrons
  conv_thr = 1e-10
/
ATOMIC_SPECIES
Si 28.086 Si.pz-vbc.UPF
ATOMIC_POSITIONS alat
Si 0 0 0
Si 0.25 0.25 0.25
K_POINTS automatic
8 8 8 1 1 1
"""

LIQUID = """lattice fcc 0.8
region cube block 0 10 0 10 0 10
create_box 1 cube
create_atoms 1 box
mass 1 1
velocity all create 1.5 7 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1 1
fix thermostat all nvt temp 1.5 1.5 0.5
run 1600
print "energy $(pe)"
"""


def run(command: Command, folder: Path, check: bool = True) -> str:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MPIRUN": "mpiexec.openmpi"}
    done = subprocess.run(
        ["timeout", "-k", "5", "3600", *command],  # MPICH spins: 3 ranks on 2 cores take 20 minutes over mpi4py.
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if check and done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout[-3000:]}")
    return done.stdout


def find(pattern: str, output: str) -> re.Match[str]:
    return re.search(pattern, output) or sys.exit(f"The output has no {pattern}:\n{output[-3000:]}")


def launcher(mpi: str, ranks: int) -> Command:
    return [PRIVATE_NETWORK, f"mpiexec.{mpi}", "-n", str(ranks)]


def preload(options: argparse.Namespace, log: str = "warn") -> Command:
    return ["env", f"LD_PRELOAD={options.build.resolve()}/lib/libunisono_mpi.so", f"UNISONO_LOG={log}"]


def programs(options: argparse.Namespace, folder: Path) -> bool:
    (folder / "silicon.in").write_text(SILICON)
    (folder / "liquid.in").write_text(LIQUID)
    petsc = run(["pkg-config", "--cflags", "--libs", "petsc"], folder).split()
    run(["mpicc.openmpi", "-O2", ROOT / "bench/mpi_solve.c", *petsc, "-o", "solve"], folder)
    jobs = {
        "Quantum ESPRESSO": (["pw.x", "-in", "silicon.in"], r"! +total energy += +(\S+)"),
        "LAMMPS": (["lmp", "-in", "liquid.in", "-log", "none"], r"\nenergy (\S+)"),
        "PETSc": (["./solve"], r"norm (\S+)"),
    }
    places: dict[str, Command] = {"1": launcher("openmpi", 2), "2": [ROOT / "bench/on_hosts", "2", "any"]}
    is_good = True
    print("| Program | Hosts | Same result | Served | Seconds without | Seconds with |\n|---|---|---|---|---|---|")
    for name, (job, pattern) in jobs.items():
        for hosts, start in places.items():
            commands: list[Command] = [[*start, "env", *job], [*start, *preload(options, "info"), *job]]
            seconds: list[list[float]] = [[], []]
            outputs = ["", ""]
            for turn in range(2 * options.runs):
                side = (turn + turn // 2) % 2
                begin = time.monotonic()
                outputs[side] = run(commands[side], folder)
                seconds[side].append(time.monotonic() - begin)
            without, with_it = (float(find(pattern, output)[1]) for output in outputs)
            is_same = math.isclose(without, with_it, rel_tol=1e-9)
            served, total = map(int, find(r"served (\d+) of (\d+)", outputs[1]).groups())
            times = " | ".join(f"{median(own):.2f}" for own in seconds)
            print(f"| {name} | {hosts} | {'yes' if is_same else 'NO'} | {served} of {total} | {times} |", flush=True)
            print(*re.findall(r" +MPI_.*handed down.*", outputs[1]), sep="\n", file=sys.stderr)
            is_good &= is_same and served >= 0.9 * total
    return is_good


def mpi4py(options: argparse.Namespace, folder: Path) -> bool:
    release = f"mpi4py=={version('mpi4py')}"
    run([sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "mpi4py", release], folder)
    with tarfile.open(next(folder.glob("mpi4py-*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    suite: Command = [sys.executable, next(folder.glob("mpi4py-*/test/main.py")), "-q", *options.suite.split()]

    # The wheel asks for MPICH by its usual name, which Debian has changed.
    (folder / "libmpi.so.12").symlink_to(next(Path("/usr/lib").glob("*/libmpich.so.12")))

    def failures(command: Command) -> set[str]:
        output = run(command, folder, check=False)
        print(" ", find(r"Ran \d+ tests in \S+", output)[0], flush=True)
        return set(re.findall(r"(?:FAIL|ERROR): \w+ \((\S+)\)", output))

    is_good = True
    for mpi in options.mpis.split(","):
        # Open MPI 4.1 often hangs in the tests that spawn, also without the drop-in.
        open_mpi = ["MPI4PY_LIBMPI=libmpi.so.40", "MPI4PY_TEST_SPAWN=0"]
        library = open_mpi if mpi == "openmpi" else ["MPI4PY_LIBMPI=libmpi.so.12", f"LD_LIBRARY_PATH={folder}"]
        # So does MPICH 4.0 in those of locks and conditions.
        tests = [*library, *suite, *(["-e", "util_sync"] if mpi == "mpich" else [])]
        for ranks in map(int, options.ranks.split(",")):
            print(f"{mpi}, {ranks} ranks")
            failed = failures([*launcher(mpi, ranks), *preload(options), *tests])
            own = failed - failures([*launcher(mpi, ranks), "env", *tests]) if failed else failed
            print(f"  {len(failed)} fail, and {len(own)} of them only with the drop-in", *sorted(own), sep="\n    ")
            is_good &= not own
    return is_good


def overhead(options: argparse.Namespace, folder: Path) -> bool:
    print("| MPI | Call | ns without | ns added |\n|---|---|---|---|")
    for mpi in options.mpis.split(","):
        run([f"mpicc.{mpi}", "-O2", ROOT / "bench/mpi_overhead.c", "-o", "overhead"], folder)
        output = "".join(run([*launcher(mpi, 2), *preload(options), "./overhead"], folder) for _ in range(options.runs))
        times: dict[str, list[list[int]]] = {}
        for call, *nanoseconds in re.findall(r"^([A-Z].*): (\d+) (-?\d+)$", output, re.MULTILINE):
            times.setdefault(call, []).append([int(each) for each in nanoseconds])
        for call, runs in times.items():
            without, added = map(median, zip(*runs, strict=True))
            print(f"| {mpi} | {call} | {without} | {added} |")
    return True


def huge(options: argparse.Namespace, folder: Path) -> bool:
    for mpi in options.mpis.split(","):
        program = options.build.resolve() / "bin" / ("mpi_program" if mpi == "openmpi" else "mpich_program")
        flags = ["--gtest_also_run_disabled_tests", "--gtest_filter=*Huge*"]
        print(mpi, find(r"PASSED.*", run([*launcher(mpi, 2), *preload(options), program, *flags], folder))[0])
    return True


def main() -> None:
    parts = {part.__name__: part for part in (programs, mpi4py, overhead, huge)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--runs", type=int, default=5, help="of each side, for timings")
    parser.add_argument("--mpis", default="openmpi,mpich", help="for all parts but programs")
    parser.add_argument("--ranks", default="1,2,3", help="for mpi4py")
    parser.add_argument("--suite", default="", help="flags for mpi4py's test/main.py, as in --suite='-i cco'")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if parts[options.part](options, Path(folder)) else 1)


if __name__ == "__main__":
    main()
