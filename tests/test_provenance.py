"""Whether a replay builds the code that was captured, and what a capture says of its program."""

import os
import shutil

import pytest
from conftest import FC

from fortap.replay.kernel import built_kernel
from fortap.replay.recorded import recorded_calls
from fortap.store.origin import have_same_code

FILES = {
    "include/rate.h": "#define RATE 3\n",
    "src/kinds.f90": "module kinds\ninteger, parameter :: n = 2\nend\n",
    "src/data.f": "      block data\n      common /c/ w\n      data w /5.0/\n      end\n",
    "src/g.F90": '#include "rate.h"\nsubroutine g(x)\nuse kinds\ncommon /c/ w\n'
    "x = x*RATE*n*w\nif (x < 0) print *, 'Low', __FILE__\ncall h(x)\nend\n",
    "src/h.c": "void h_(float *x) { *x += 1; }\n",
    "src/f.f90": "subroutine f(x)\ncall g(x)\nend\nsubroutine e(x)\nend\n",
    "src/main.f90": "x = 1\ncall e(x)\ncall f(x)\nend\n",
}
MAKEFILE = """\
model: main.o data.o libm2.a
\t$(FC) -o $@ $^
libm2.a: kinds.o f.o g.o h.o
\tar rcs $@ $^
%.o: src/%.c
\tfortap fc cc -O1 -c $<
%.o: src/%.f
\t$(FC) -O1 -c $<
%.o: src/%.f90
\t$(FC) -O1 -c $<
g.o: src/g.F90 | kinds.o
\t$(FC) -O1 -Iinclude -c $<
f.o: src/f.f90
\t$(FC) -O1 -Iinclude -c $<
"""


@pytest.fixture
def model(project, monkeypatch):
    for name, text in FILES.items():
        project.write(name, text.encode())
    monkeypatch.chdir(project.path)
    return project


def kernel_of(project, sources="src", flags=()):
    (call,) = recorded_calls(project.open(), ["f"])
    with built_kernel([call.routine], call.start.index, [sources], list(flags)) as kernel:
        return kernel


def edit(path, old, new):
    """It keeps the file's time, and its size if it can."""
    before, text = path.stat(), path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_any_edit_to_what_is_compiled_shows_and_no_other(model):
    model.fortap("run src -I include --routine f --routine e")
    first = kernel_of(model)
    assert first.as_captured
    for name, old, new in [
        ("include/rate.h", "3", "4"),
        ("src/kinds.f90", "2", "3"),
        ("src/data.f", "5.0", "6.0"),
        ("src/data.f", "/c/", "/d/"),
        ("src/g.F90", "Low", "low"),
        ("src/h.c", "1", "2"),
    ]:
        edit(model.path / name, old, new)
        kernel = kernel_of(model)
        assert not kernel.as_captured and kernel.digest != first.digest, name
        edit(model.path / name, new, old)
    edit(model.path / "src/g.F90", "x = x*RATE", "! grows\n  X=x * &\n  RATE")
    edit(model.path / "src/main.f90", "1", "2")
    shutil.copytree(model.path / "src", model.path / "copy")
    kernel = kernel_of(model, "copy")
    assert kernel.as_captured and kernel.digest == first.digest
    assert not kernel_of(model, flags=["-O1"]).as_captured


def test_a_link_describes_the_objects_that_it_was_given(model):
    def capture():
        model.sh(["make", f"FC=fortap fc {FC}"])
        model.sh("./model")
        return model.open().indexes[0]

    model.write("Makefile", MAKEFILE.encode())
    model.write("fortap.toml", 'routine = ["e", "f"]\n')
    first = capture()
    assert have_same_code(first, capture()) and kernel_of(model).as_captured
    assert b"".join(model.open().indexes[0].routines).count(b"--manifest") == 1
    model.write("src/g.F90", FILES["src/g.F90"].replace("x*RATE", "2*x*RATE").encode())
    assert not kernel_of(model).as_captured
    assert not have_same_code(capture(), first) and kernel_of(model).as_captured
    # The Makefile does not know that g.o depends on the module.
    model.write("src/kinds.f90", FILES["src/kinds.f90"].replace("2", "3").encode())
    assert not have_same_code(capture(), first) and not kernel_of(model).as_captured


def test_a_capture_that_does_not_say_is_never_taken_for_unedited(project, monkeypatch):
    monkeypatch.chdir(project.path)
    project.build("subroutine f(x)\nx = 2\nend\ncall f(x)\nend\n", "--routine f")
    project.sh("./program")
    assert not kernel_of(project, "p.f90").as_captured
