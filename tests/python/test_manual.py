"""The manual's samples are compiled or run, and its links and its table of settings are checked."""

import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# What the samples take for granted.
PRELUDES = {
    "cpp": """
        #include <unisono/unisono.hpp>
        using unisono::Op;
        extern unisono::Communicator world;
        extern std::vector<float> gradients, data, in, out, edge, halo;
        extern double mine;
        extern float* on_gpu;
        extern void* stream;
        extern int next, previous, rank, size;
        extern std::size_t n;
        void compute();
    """,
    "c": """
        #include <unisono/unisono.h>
        extern void* stream;
    """,
}


def samples(language):
    found = [sample for page in PAGES for sample in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)]
    assert found
    return found


@pytest.mark.parametrize(("language", "compiler"), [("cpp", ["c++", "-std=c++20"]), ("c", ["cc", "-std=c99"])])
def test_samples_compile(run, tmp_path, language, compiler):
    functions = [f"void sample{index}(void) {{\n{sample}}}\n" for index, sample in enumerate(samples(language))]
    source = tmp_path / f"samples.{language}"
    source.write_text(PRELUDES[language] + "".join(functions))
    run(*compiler, "-fsyntax-only", "-Iinclude", source)


@pytest.mark.parametrize("sample", samples("python"), ids=lambda sample: sample.split()[1])
def test_python_samples_run(torchrun, tmp_path, sample):
    script = tmp_path / "sample.py"
    script.write_text(sample)
    torchrun(2, script)


def test_commands_that_need_no_program_run(run, tmp_path):
    lines = [line for sample in samples("sh") for line in sample.splitlines()]
    commands = [line for line in lines if re.match(r"(UNISONO_\S+ )?unisono (?!run.*\./)|UNISONO_TUNE", line)]
    assert len(commands) > 3
    for command in commands:
        run("sh", "-c", f'cd "$0" && {command}', tmp_path)


@pytest.fixture
def as_newcomer(run, build, tmp_path):
    """Runs the samples' lines that contain `word` in a private network, with the build installed in a new home."""
    run("cmake", "--install", build, "--prefix", tmp_path / ".local")
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    def as_newcomer(word):
        lines = [line for sample in samples("sh") for line in sample.splitlines() if word in line]
        assert lines
        script = "\n".join(["PATH=~/.local/bin:$PATH", "cd", *lines, "wait"])
        return run("tests/support/in_private_network", "sh", "-ec", script, HOME=str(tmp_path))

    return as_newcomer


def test_a_first_program_builds_and_launches(as_newcomer, tmp_path):
    as_newcomer("pkg-config")
    assert as_newcomer("./a.out").count("the sum is 10") == 4
    (tmp_path / "program").symlink_to("a.out")
    assert as_newcomer("./program argument").count("the sum is 10") == 4
    assert as_newcomer("WORLD_SIZE=").count("the sum is 3") == 2


@pytest.mark.parametrize(
    ("word", "start", "drop_in", "processes"),
    [
        ("mpirun", "from mpi4py import MPI; MPI.COMM_WORLD.Barrier()", "libunisono_mpi", 4),
        ("LD_LIBRARY_PATH", "", "unisono-nccl/", 4),
    ],
    ids=["mpi", "nccl"],
)
def test_drop_in_commands_load_the_drop_in(as_newcomer, tmp_path, word, start, drop_in, processes):
    program = f"#!{sys.executable}\n{start}\nprint({drop_in!r} in open('/proc/self/maps').read())"
    for name in ("program", "train.py"):
        (tmp_path / name).write_text(program)
        (tmp_path / name).chmod(0o755)
    assert as_newcomer(word).count("True") == processes


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], (page, anchor)


def test_every_setting_is_listed(run):
    known = set(re.findall(r"UNISONO_\w+", run(sys.executable, "-m", "unisono", "info")))
    assert known == set(re.findall(r"^\| `(UNISONO_\w+)`", (ROOT / "docs/launching.md").read_text(), re.M))
