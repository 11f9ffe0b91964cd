"""Compiles the backend against the installed PyTorch, once. Run as a program, it puts the result into the package.

It does not import PyTorch, so a wheel can be built without the libraries of CUDA.
"""

import argparse
import fcntl
import hashlib
import importlib.util
import os
import runpy
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from unisono._errors import Error

_SOURCES = Path(__file__).parent
_PACKAGE = _SOURCES.parent
_SPEC = importlib.util.find_spec("torch")
if _SPEC is None or _SPEC.origin is None:
    raise Error("unisono: the PyTorch backend needs PyTorch, which is not installed")
_TORCH = Path(_SPEC.origin).parent
_VERSIONS = runpy.run_path(str(_TORCH / "version.py"))
_ADVICE = "Name a folder in XDG_CACHE_HOME, or run `python -m unisono._torch.build` when the package is installed."


def compiler_flags() -> list[str]:
    # Where conda installs PyTorch, it keeps pybind11 under the prefix.
    system = [_TORCH / "include", _TORCH / "include/torch/csrc/api/include", sysconfig.get_path("include")]
    return [
        "-std=c++20",
        f"-I{_PACKAGE / 'include'}",
        *(f"-isystem{folder}" for folder in system),
        f"-idirafter{Path(sys.base_prefix) / 'include'}",
    ]


def _compile(target: Path) -> None:
    print(f"unisono: compiling the backend for PyTorch {_VERSIONS['__version__']}, once", file=sys.stderr)
    unfinished = target.with_suffix(".part")
    # The libraries are loaded before the result is, so it needs no path to them.
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *compiler_flags(),
        *("-O1", "-shared", "-fPIC", "-fvisibility=hidden", str(_SOURCES / "module.cpp"), "-o", str(unfinished)),
        str(_PACKAGE / "lib/libunisono.so.0"),
        *(f"-L{_TORCH / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"),
    ]
    try:
        subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise Error(f"unisono: the PyTorch backend needs a C++20 compiler; name one in CXX. {error}") from None
    except subprocess.CalledProcessError as error:
        raise Error(f"unisono: cannot compile the PyTorch backend:\n{shlex.join(command)}\n{error.stderr}") from None
    unfinished.replace(target)


def _file_name(for_release: bool = False) -> str:
    """A release's builds for the CPU and for each CUDA share one commit, and one ABI. Other people's have another."""
    version, commit = _VERSIONS["__version__"], _VERSIONS["git_version"]
    build = (version.split("+")[0], commit) if for_release else (version, commit, _VERSIONS["cuda"], str(_TORCH))
    key = hashlib.sha256(repr((*build, sysconfig.get_config_var("SOABI"))).encode())
    for source in sorted([*_SOURCES.glob("*.h"), *_SOURCES.glob("*.cpp"), *_PACKAGE.glob("include/unisono/*")]):
        key.update(source.read_bytes())
    return f"torch-{key.hexdigest()[:16]}.so"


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)


def _temporary_cache() -> Path:
    try:
        folder = Path(tempfile.gettempdir()) / f"unisono-{os.geteuid()}"
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        raise Error(f"unisono: no folder can take the compiled PyTorch backend. {_ADVICE} {error}") from None
    # Whoever else can write there could have their code loaded.
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise Error(f"unisono: {folder} is not this user's alone, and so cannot take the PyTorch backend. {_ADVICE}")
    return folder


def _place_for(name: str) -> Path:
    folders = [_SOURCES]
    with suppress(RuntimeError):  # A user may have no home at all.
        folders.append(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unisono")
    for folder in folders:
        if os.access(folder / name, os.R_OK) or (folder != _SOURCES and _is_writable(folder)):
            return folder / name
    return _temporary_cache() / name


def _compile_once(target: Path) -> None:
    if target.exists():
        return
    # The lock ends with its holder, so a rank that is killed here blocks nobody.
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            _compile(target)


def load() -> ModuleType:
    target = _SOURCES / _file_name(for_release=True)
    if not target.exists():
        target = _place_for(_file_name())
        _compile_once(target)
    spec = importlib.util.spec_from_file_location("unisono_torch", target)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compiles the PyTorch backend into the package.")
    parser.add_argument(
        "--for-release", action="store_true", help="for all official builds of this release, as in a wheel"
    )
    if parser.parse_args().for_release:
        _compile(_SOURCES / _file_name(for_release=True))
    else:
        _compile_once(_SOURCES / _file_name())
