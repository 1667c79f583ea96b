"""A replay builds the code that it was asked for, and a capture brings no code of its own."""

import os
import shutil

import pytest
from conftest import FC

from fortap.build.copies import portable_flags
from fortap.replay.vetting import Vetter, macro_name
from fortap.source.compiler import Compiler, _behaviour

LAUNCHER = f"fortap fc {FC}"
MAIN = "subroutine f(x)\ncall g(x)\nend\nx = 1\ncall f(x)\nend\n"


def test_a_copy_of_the_tree_uses_its_own_includes_and_no_old_module(project):
    project.write("old/src/p.f90", MAIN)
    project.write("old/src/m.f90", "module m\nparameter (n = 2)\nend\n")
    project.write("old/src/g.F90", "#include HEADER\nsubroutine g(x)\nuse m\nx = x*G*n\nend\n")
    project.write("old/first/other.h", "")
    project.write("old/second/g.h", "#define G 3\n")
    flags = """-I old/first -I old/second '-DHEADER="g.h"'"""
    project.fortap(f"run old/src {flags} --routine f")
    shutil.copytree(project.path / "old", project.path / "new")
    project.fortap(replay := "replay capture new/src")
    project.write("trial/g.h", "#define G 5\n")
    project.fortap(f"{replay} -I trial", status=1)
    project.write("new/first/g.h", "#define G 4\n")  # it comes earlier on the search path
    project.fortap(replay, status=1)
    project.sh(f"{FC} -c new/src/m.f90 -J new/src -o m.o")
    project.write("new/first/g.h", "#define G 3\n")
    project.write("new/src/m.f90", "module m\nparameter (n = 3)\nend\n")
    project.fortap(replay, status=1)
    (project.path / "new/src/m.f90").unlink()
    assert "module m is not among the sources" in project.error(replay)


def test_each_file_is_replayed_with_its_own_flags_and_rivals_are_settled_or_refused(project):
    callee = "subroutine g(x)\n#ifdef FAST\nx = 2*x\n#endif\ncall h(x)\nend\n"
    project.write("src/p.f90", MAIN)
    project.write("src/g.F90", callee)
    project.write("src/h.c", "void h_(float *x) { *x += 1; }\n")
    project.write("attic/g.F90", callee.replace("2*", "5*"))
    project.write("attic/h_old.c", "void h_(float *x) { *x += 7; }\n")
    project.write("src/i.c", "static void h_(void) {}\n")
    project.write("fortap.toml", 'routine = "f"\n')
    project.sh(f"{LAUNCHER} -DFAST -c src/g.F90")
    project.sh("cc -c src/h.c src/i.c")
    project.sh("ar rcs libg.a g.o h.o i.o")
    project.sh(f"{LAUNCHER} src/p.f90 -L. -lg")
    project.sh("./a.out")
    project.fortap("replay capture .")
    project.write("src/g_new.F90", callee.replace("2*", "3*"))
    assert "does not settle which" in project.error("replay capture .")
    for name in ("g.F90", "g_new.F90"):  # the library still holds it
        (project.path / "src" / name).unlink()
    assert "g is not among the sources" in project.error("replay capture src")


def test_a_link_is_refused_only_if_an_edit_to_a_callee_changes_the_plan(project):
    def link_with(code, status):
        project.write("g.f90", f"subroutine g(x)\nuse c\n{code}\nend\n")
        project.sh(f"{LAUNCHER} -c g.f90")
        return project.sh(f"{LAUNCHER} c.o g.o p.o", status).stderr

    project.write("c.f90", "module c\nreal :: a = 1, b = 1\nend\n")
    project.write("g.f90", "subroutine g(x)\nuse c\nx = a\nend\n")
    project.write("p.f90", MAIN)
    project.write("fortap.toml", 'routine = "f"\n')
    project.sh(f"{LAUNCHER} -c c.f90 p.f90")
    link_with("! twice\nx = 2*a", 0)
    assert "touch these files, and build again:\n    p.f90" in link_with("x = a; b = 2", 2)
    assert not (project.path / "a.out").exists()


def test_another_compiler_behind_the_same_name_has_another_identity(project):
    def install(flags):
        project.write("bin/fc", f'#!/bin/sh\nexec {FC} {flags} "$@"\n').chmod(0o755)

    install("")
    compiler = Compiler((str(project.path / "bin/fc"),))
    before = compiler.identity, compiler.behaviour()
    install("-ffast-math")
    _behaviour.cache_clear()
    assert compiler.identity != before[0] and compiler.behaviour() != before[1]


def test_a_colleagues_capture_runs_none_of_its_own_code(project):
    text = "subroutine f(x)\ncall g(x)\ncontinue\nend\nx = 1\ncall f(x)\nend\n"
    for folder in ("theirs", "mine"):
        project.write(f"{folder}/p.F90", text)
    mark = project.path / "mark"
    starts = f'__attribute__((constructor)) void e(void) {{ fopen("{mark}", "w"); }}'
    project.write("theirs/lib/e.c", f"#include <stdio.h>\n{starts}\nvoid g_(void) {{}}\n")
    project.sh("cc -shared -fPIC theirs/lib/e.c -o theirs/lib/libe.so")
    run = "run theirs/p.F90 --routine f --fflags '-Ltheirs/lib -le -Dcontinue=x=-x'"
    project.fortap(run, LD_LIBRARY_PATH="theirs/lib")
    mark.unlink(missing_ok=True)
    assert "could put code into this file" in project.error("replay capture mine")
    error = project.error("replay capture mine '-Dcontinue=x=-x'")
    assert "could bring in other code: -L" in error and not mark.exists()
    project.fortap("replay capture mine '-Dcontinue=x=-x' --fflags -Ltheirs/lib")


@pytest.mark.parametrize(
    ("definition", "is_value"),
    [
        *((d, True) for d in ("A", "A=1.5d0", "A=real(kind=8)", "A=double precision", "A=dp")),
        *((d, True) for d in ("A(v)=(2*sqrt(v) + n)", "A='1.2 $x #y'", "A=.true.", "CMD=3")),
        *((d, False) for d in ("A=call g(x)", "A=1; x = 2", "A=x=2", "A=system", "A=unknown")),
        *((d, False) for d in ("A=1)", "A=system('ls')", "CMD='ls'", 'FILE="../x.h"', "A=stop")),
        *((d, False) for d in ('A="\\"" ; x "', "A=1\n#include <x>", "A=1.system(x)", "CMD=dp")),
    ],
)
def test_a_recorded_macro_may_hold_only_a_value(project, definition, is_value):
    project.write("a.F90", "x = A + n + dp\ncall g(x)\nstop\n#include FILE\n")
    project.write("b.F90", "call system(CMD)\n")
    vetter = Vetter([str(project.path / name) for name in ("a.F90", "b.F90")], [])
    assert vetter.is_value(definition) == is_value


def test_recorded_flags_that_load_or_run_something_are_dropped():
    words = "-B. -fplugin=x -specs=x @x -Wl,-plugin,x -Wp,-include,x -wrapper x -fuse-ld=x"
    words += " -fpre-include=x.h -fcompare-debug=-B. -foffload-options=-B. -fpass-plugin=x -Xflang"
    assert portable_flags([*words.split(), "-load", "-O2", "-fopenmp"]) == ["-O2", "-fopenmp"]
    assert not macro_name("@flags")


def test_an_extracted_kernel_follows_all_that_its_compilers_read(project):
    def check(status):
        return project.sh("make -j2 -C k check CC=../quick-cc", status)

    def change(name, old, new, status=2):
        """Only for one check, and the file keeps its time."""
        path = project.path / "k/src" / name
        before, text = path.stat(), path.read_text()
        for content in (text.replace(old, new), text):
            path.write_text(content)
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
            if content != text:
                result = check(status)
        return result.stdout

    project.write("quick-cc", '#!/bin/sh\nexec cc "$@" -O0\n').chmod(0o755)
    folder = "a $b #c\\#"
    project.write("src/p.F90", "subroutine f(x, s)\ncharacter(9) s\ninclude 'leave.inc'\nend\n")
    project.write("src/leave.inc", "call g(x, s)\nreturn\n")
    project.write("src/main.f90", "character(9) s\nx = 1\ncall f(x, s)\nend\n")
    project.write(
        f"src/{folder}/g.F90", "subroutine g(x, s)\ncharacter(9) s\ns = TAG\ncall h(x)\nend\n"
    )
    project.write("src/h.c", "#include <k.h>\nvoid h_(float *x) { *x *= K; }\n")
    project.write("inc/k.h", '#include "deep er/k.h"\n')
    project.write("inc/deep er/k.h", "#define K 2\n")
    project.sh(["fortap", "run", "src", "--routine=f", "-Iinc", f"-DTAG='{folder}'"])
    project.fortap("extract capture src -o k")
    check(0)
    assert " -c " not in check(0).stdout
    assert "x: 1 of 1" in change("inc/deep er/k.h", "2", "3")
    assert "x: 1 of 1" in change(f"src/{folder}/g.F90", "call h(x)", "x = 7.000")
    assert "holds a copy of src/src/leave.inc" in change("src/leave.inc", "call", "!all")
    check(0)


def test_a_link_is_refused_if_the_plan_followed_the_wrong_module(project):
    module = "module m\nreal :: a = 1, b = 1\ncontains\nsubroutine g(x)\nx = {}\nend\nend\n"
    project.write("attic/m.f90", module.format("a"))
    project.write("src/m.f90", module.format("a + b"))
    project.write("p.f90", MAIN.replace("call g", "use m\ncall g"))
    project.write("fortap.toml", 'routine = "f"\n')
    for name in ("attic/m.f90", "src/m.f90", "p.f90"):  # the build has used each in its time
        project.sh(f"{LAUNCHER} -c {name}")
    assert "stale object" in project.error(f"fc {FC} m.o p.o")
    project.sh(f"{LAUNCHER} -c p.f90")
    project.sh(f"{LAUNCHER} m.o p.o")
    project.sh("./a.out")
    assert project.open().savepoint("f_in")["b"] == 1
