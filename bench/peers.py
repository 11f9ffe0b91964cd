"""Finds or installs the MPI libraries to compare with, and says how to start each one."""

import hashlib
import math
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ON_HOSTS = ROOT / "bench/on_hosts"
PACKAGES = {"intel": ["impi_rt"], "mpich": ["mpich"], "openmpi": ["openmpi", "ucc"]}
PEERS = ["intel", "mpich", "openmpi", "ucc"]

# Whatever a peer sends over a network stays on loopback.
LOOPBACK = {
    "HYDRA_IFACE": "lo",
    "I_MPI_HYDRA_IFACE": "lo",
    "FI_TCP_IFACE": "lo",
    "FI_SOCKETS_IFACE": "lo",
    "UCX_NET_DEVICES": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
}
# Open MPI's launcher takes loopback only where there is nothing else.
PRIVATE_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@dataclass
class Contender:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)

    def followed_by(self, *words: str | Path) -> "Contender":
        return Contender(self.name, self.command + [str(word) for word in words], self.environment)

    def run(self, arguments: list[str], seconds: float = 900) -> subprocess.CompletedProcess[str]:
        """Ends this script if the program fails. A launcher that is late gets time to end its ranks."""
        result = subprocess.run(
            ["timeout", "-k3", str(seconds), *self.command, *arguments],
            env=os.environ | self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            sys.exit(f"{self.name} failed with status {result.returncode}:\n{result.stdout[-3000:]}{result.stderr}")
        return result


def install(folder: Path, name: str) -> Path:
    prefix = folder / name
    if not (prefix / "lib").is_dir():
        installer = shutil.which("micromamba") or shutil.which("conda")
        if installer is None:
            sys.exit(f"{prefix} is missing, and installing it needs micromamba or conda")
        create = [installer, "create", "-q", "-y", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
        subprocess.run(create + PACKAGES[name], check=True, stdout=sys.stderr)
    return prefix


def build_program(folder: Path, name: str, program: str, *flags: str) -> Path:
    """Compiles against a peer. It compares contents, since a copy to another machine changes the files' times."""
    source = ROOT / f"bench/{program}.cpp"
    result = folder / f"{program}-{name}"
    digest = hashlib.sha256(source.read_bytes()).hexdigest()
    stamp = result.with_name(result.name + ".sha256")
    if not (result.exists() and stamp.exists() and stamp.read_text() == digest):
        print(f"Compiling {result}", file=sys.stderr)
        library = install(folder, name) / "lib"
        # Intel's package has no headers, and keeps to MPICH's ABI.
        headers = install(folder, "mpich" if name == "intel" else name) / "include"
        mpi = [f"-I{headers}", "-DOMPI_SKIP_MPICXX", f"-Wl,-rpath-link,{library}", str(min(library.glob("libmpi.so*")))]
        subprocess.run(["g++", "-std=c++20", "-O2", "-DYARDSTICK_MPI", *flags, source, *mpi, "-o", result], check=True)
        stamp.write_text(digest)
    return result


def open_mpi_flags(crowded: bool, tcp: bool) -> list[str]:
    flags = ["--bind-to", "none" if crowded else "core", "--allow-run-as-root"]
    flags += ["--map-by", ":oversubscribe" if crowded else "core"]
    return flags + ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp" if tcp else "self,vader"]


def package_of(name: str) -> str:
    return "openmpi" if name == "ucc" else name


def launcher(folder: Path, name: str, ranks: int, tcp: bool = False) -> Contender:
    """With more ranks than cores, the peer yields and is not pinned."""
    crowded = ranks > len(os.sched_getaffinity(0))
    package = package_of(name)
    prefix = install(folder, package)
    environment = LOOPBACK | {"LD_LIBRARY_PATH": str(prefix / "lib")}
    flags = ["-bind-to", "none" if crowded else "core"]
    if name == "intel":
        flags = []
        environment |= {"I_MPI_ROOT": str(prefix), "I_MPI_FABRICS": "shm"}
        if crowded:
            environment |= {"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"}
    elif package == "openmpi":
        flags = open_mpi_flags(crowded, tcp)
        if name == "ucc":
            flags += ["--mca", "coll_ucc_enable", "1", "--mca", "coll_ucc_priority", "100"]
    command = [str(prefix / "bin/mpiexec"), "-n", str(ranks), *flags]
    return Contender(name, (PRIVATE_NETWORK if package == "openmpi" else []) + command, environment)


def peer(folder: Path, name: str, ranks: int, tcp: bool, program: str = "yardstick") -> Contender:
    return launcher(folder, name, ranks, tcp).followed_by(build_program(folder, package_of(name), program))


def rank_count(shape: str) -> int:
    """Of hosts x ranks, such as 2x8."""
    return math.prod(int(word) for word in shape.split("x"))


def on_hosts(shape: str) -> Contender:
    return Contender("unisono", [str(ON_HOSTS), shape, "any"], {"MPIRUN": ""})


def open_mpi_on_hosts(folder: Path, shape: str, program: str) -> Contender:
    prefix = install(folder, "openmpi")
    environment = {"MPIRUN": str(prefix / "bin/mpiexec"), "LD_LIBRARY_PATH": str(prefix / "lib")}
    return Contender("openmpi", on_hosts(shape).command, environment).followed_by(
        build_program(folder, "openmpi", program)
    )
