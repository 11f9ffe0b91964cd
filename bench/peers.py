"""Finds or installs the MPI libraries to compare with, and says how to start each one."""

import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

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


def install(folder: Path, name: str) -> Path:
    prefix = folder / name
    if not (prefix / "lib").is_dir():
        installer = shutil.which("micromamba") or shutil.which("conda")
        if installer is None:
            sys.exit(f"{prefix} is missing, and installing it needs micromamba or conda")
        create = [installer, "create", "-q", "-y", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
        subprocess.run(create + PACKAGES[name], check=True, stdout=sys.stderr)
    return prefix


def build_yardstick(folder: Path, name: str) -> Path:
    program = folder / f"yardstick-{name}"
    if not program.exists():
        library = install(folder, name) / "lib"
        # Intel's package has no headers, and keeps to MPICH's ABI.
        headers = install(folder, "mpich" if name == "intel" else name) / "include"
        source = Path(__file__).with_name("yardstick.cpp")
        flags = ["-O2", "-std=c++20", "-DYARDSTICK_MPI", f"-I{headers}", f"-Wl,-rpath-link,{library}"]
        subprocess.run(["g++", *flags, source, min(library.glob("libmpi.so*")), "-o", program], check=True)
    return program


def open_mpi_flags(crowded: bool, tcp: bool) -> list[str]:
    flags = ["--bind-to", "none" if crowded else "core", "--allow-run-as-root"]
    flags += ["--map-by", ":oversubscribe" if crowded else "core"]
    return flags + ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp" if tcp else "self,vader"]


def peer(folder: Path, name: str, ranks: int, crowded: bool, tcp: bool) -> Contender:
    """`crowded` means more ranks than cores: the peer then yields, and is not pinned."""
    package = "openmpi" if name == "ucc" else name
    program = build_yardstick(folder, package)
    prefix = folder / package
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
    command = [str(prefix / "bin/mpiexec"), "-n", str(ranks), *flags, str(program)]
    return Contender(name, (PRIVATE_NETWORK if package == "openmpi" else []) + command, environment)
