"""`run`, `instrument` and `plan`: what passes through, and what bad input gives."""

import os
import pty
import re
import subprocess
import sys
import zipfile

import pytest
from conftest import FC, ROOT

SMALL = "subroutine relax(x)\nx = x + 1\nend\n"


def test_run_passes_arguments_output_and_status(project):
    main = "character(9) a\ncall get_command_argument(2, a)\ncall relax(x)\nprint '(a)', trim(a)\nstop 7\nend\n"
    project.write("a dir/p.f90", SMALL + main)
    result = project.fortap("run 'a dir' --routine relax --fflags -O2 -- -o '$a --b'", status=7)
    assert result.stdout == "$a --b\n"
    assert sorted(path.name for path in project.path.rglob("*") if path.suffix != ".data") == [
        *["a dir", "capture", "p.f90", "rank-0.index", "rank-0.survey", "run-1"]
    ]


def test_run_orders_modules_and_links_c(project):
    project.write("a.f90", "use z\nx = 1\ncall outer(x)\nend\n")
    project.write(
        "z.f90",
        "module z\nuse y\ncontains\nsubroutine outer(x)\ncall add(x)\nend subroutine\nend\n",
    )
    project.write(
        "deep/y.f90",
        "module y\ninterface\nsubroutine add(x) bind(c)\nend subroutine\nend interface\nend\n",
    )
    project.write("add.c", "void add(float *x) { *x += 2; }\n")
    project.write("z.mod", "stale")
    project.fortap("run . --routine outer")
    assert project.open().savepoint("outer_out")["x"] == 3


@pytest.mark.parametrize(
    ("text", "routine", "messages"),
    [
        (SMALL, "relx", ["no routine named relx", "Nearest: relax"]),
        (SMALL.replace("+ 1", "+"), "relax", ["p.f90:2: error: cannot parse", "x = x +"]),
        (SMALL.replace("x = x + 1", "real :: a(\nx = 1"), "relax", ["p.f90:2: error"]),
        (SMALL.replace("x = x + 1", "if (x > 0) then"), "relax", ["p.f90:2:", "never closed"]),
        (SMALL.replace("x = x + 1", "include 'gone.h'"), "relax", ["p.f90:2:", "-I"]),
        (SMALL.replace("x = x + 1", "CHECK(x)"), "relax", ["p.f90:2:", "-D"]),
        (SMALL.replace("(x)", "(x"), "relax", ["p.f90:1: error: cannot parse this header"]),
        (SMALL.replace("end\n", ""), "relax", ["p.f90:1:", "has no END"]),
        (SMALL.replace("x = x + 1", "implicit none"), "relax", ["x has no type"]),
        (SMALL.replace("x = x + 1", "include 'p.f90'"), "relax", ["includes itself"]),
        (
            f"module a\ncontains\n{SMALL}end\n{SMALL}",
            "relax",
            ["a::relax  p.f90:3", "::relax  p.f90:7"],
        ),
        ("program main\nend\n", "main", ["main is a program"]),
        (SMALL, "'a b'", ["not a routine's name"]),
    ],
)
def test_bad_input_writes_nothing(project, text, routine, messages):
    project.write("p.f90", text)
    error = project.error(f"instrument p.f90 --routine {routine} -o out")
    assert all(message in error for message in messages), error
    assert [path.name for path in project.path.iterdir()] == ["p.f90"]


def test_what_compilers_cannot_read_is_named(project):
    project.write("p.f90", SMALL.replace("\n", "\r").encode())
    assert "carriage return" in project.error("plan p.f90 --routine relax")
    project.write("p.f90", SMALL.encode("utf-16"))
    assert "UTF-16" in project.error("plan p.f90 --routine relax")


def test_run_explains_what_it_cannot_build(project):
    project.write("p.f90", SMALL)
    assert "no main program" in project.error("run . --routine relax")
    project.write("q.f90", b"\n! comment\nuse gone\nend\n")
    assert "q.f90:3: error: module gone is not among" in project.error("run . --routine relax")
    project.write("r.f90", "end\n")
    assert "one program" in project.error("run . --routine relax")
    assert "no-such-fc" in project.error("run p.f90 --routine relax", FC="no-such-fc")
    assert "nothing to capture" in project.error("run p.f90")
    assert "gone.f90" in project.error("run gone.f90 --routine relax")


def test_instrument_keeps_names_and_never_overwrites_a_source(project):
    project.write("src/a/p.f90", SMALL)
    project.write("src/b/p.f90", "call relax(x)\nend\n")
    for _ in range(2):
        project.fortap("instrument . --routine relax -o out")
    written = sorted(str(p.relative_to(project.path)) for p in project.path.glob("out/**/*.*"))
    assert written == ["out/.fortap-output", "out/src/a/p.f90", "out/src/b/p.f90"]
    assert "overwrite" in project.error("instrument src/a/p.f90 --routine relax -o src/a")
    assert "both be written" in project.error("instrument src/a src/b --routine relax -o x")
    assert "instrumented already" in project.error("plan out --routine relax")
    assert (project.path / "src/a/p.f90").read_text() == SMALL


def test_plan_says_what_is_left_out_and_why(project):
    project.write(
        "p.f90", "subroutine s(a, b, jg)\nreal, optional, intent(in) :: a(:, :)\nreal b(*)\nend\n"
    )
    text = project.fortap("plan p.f90 --routine s").stdout
    assert "real (:,:), if present(a)" in text and "left out: assumed size" in text
    assert "for each jg" in text


@pytest.mark.gfortran
def test_long_work_shows_progress_on_a_terminal_only(project):
    project.write("p.f90", f"{SMALL}call relax(x)\nend\n")
    words = "fortap plan . --routine relax"
    for number in range(20):
        project.write(f"m{number}.F90", f"#define N {number}\nmodule m{number}\nend\n")
    project.write("slow", f'#!/bin/sh\nsleep 0.15\nexec {FC} "$@"\n').chmod(0o755)
    assert not project.sh(words, FORTAP_CACHE="piped", FC="./slow").stderr
    terminal, its_end = pty.openpty()
    environment = os.environ | {"FORTAP_CACHE": "watched", "FC": "./slow"}
    subprocess.run(words.split(), cwd=project.path, env=environment, stderr=its_end, check=True)
    os.close(its_end)
    shown = os.read(terminal, 1 << 16).decode()
    os.close(terminal)
    assert re.fullmatch(r"(fortap: \w+ \d+%\x1b\[K\r|\x1b\[K)+", shown) and "indexing" in shown


def test_the_wheel_runs_the_demo_elsewhere(project):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(project.path)]
    project.sh(["env", "-C", str(ROOT), *build])
    (wheel,) = project.path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(project.path / "installed")
    env = {
        "PYTHONPATH": str(project.path / "installed"),
        "FORTAP_CACHE": str(project.path / "c"),
        "FC": FC,
    }
    found = project.sh([sys.executable, "-c", "import fortap; print(fortap.__file__)"], **env)
    assert "installed" in found.stdout
    example = ROOT / "examples/shallow_water"
    project.fortap(f"run {example} --routine advance --calls 1,60", **env)
    checked = project.sh([sys.executable, str(example / "check_port.py"), "capture"], **env)
    assert "call 60: the port is within" in checked.stdout
