import gc

import pytest
from conftest import FC, series

from fortap.model.index import summaries
from fortap.source.compiler import fortran_compiler
from fortap.source.flags import Flags
from fortap.source.preprocess import preprocess, preprocess_together
from fortap.source.statements import Statement

SPLIT = """
    #ifdef SINGLE
    #define REAL_ real(4)
    #else
    #define REAL_ real(8)
    #endif
    #define OUTPUT(name) REAL_, intent(out) :: name
    subroutine s(a, &
    #ifdef EXTRA
        extra, &
    #endif
        b)
      REAL_, intent(in) :: a
    #ifdef EXTRA
      integer extra
    #endif
      OUTPUT(b)
      b = 0
    #ifdef EXTRA
      do i = 1, extra
    #else
      do i = 1, 2
    #endif
        b = b + a
      end do
      if (b > LIMIT) return
      print *, __LINE__
    end
    REAL_ :: a = 1, b
    call s(a, &
    #ifdef EXTRA
      5, &
    #endif
      b)
    end
"""


@pytest.mark.parametrize(
    ("flags", "inputs", "total", "size"),
    [("-DLIMIT=3", {"a"}, 2, 8), ("-DLIMIT=3 -DEXTRA -DSINGLE", {"a", "extra"}, 5, 4)],
)
def test_conditionals_inside_statements(project, flags, inputs, total, size):
    store = project.capture(SPLIT, "--routine s", "p.F90", flags)
    assert set(store.savepoint("s_in")) == inputs
    assert store.savepoint("s_out")["b"] == total
    assert store.savepoint("s_out")["b"].itemsize == size


def test_edits_are_not_compiled_under_other_defines(project):
    project.build(SPLIT, "--routine s -DLIMIT=3", "p.F90", "-DLIMIT=3")
    config = project.fortap("config --fflags").stdout
    refused = project.sh(f"{FC} -DLIMIT=3 -DEXTRA {config} -c out/p.F90", status=None)
    assert refused.returncode and "without EXTRA" in refused.stderr


def test_defines_that_cannot_change_the_edits_stay_free(project):
    text = """
        subroutine s(x)
          x = 1
        #ifdef MORE
          x = x + STEP
        #endif
          if (x > STEP) return
          x = -x
        end
        #ifdef MORE
        print *, 'more'
        #endif
        call s(x); end
    """
    project.build(text, "--routine s -DSTEP=1", "p.F90", "-DMORE -DSTEP=5")
    project.sh("./program")
    assert project.open().savepoint("s_out")["x"] == 6


def test_exits_hidden_in_macros(project):
    text = """
        #define LEAVE_IF(c, v) if (c) then; x = v; return; end if
        #define early_return x = 3; return
        subroutine s(k, x)
          LEAVE_IF(k == 1, 1)
          LEAVE_IF(k == 2,
                   2)
          if (k == 3) then
            early_return
          end if
          x = __LINE__
        end
        do k = 1, 4; call s(k, x); print *, x; end do; end
    """
    store = project.capture(text, "--routine s --calls all", "p.F90")
    assert series(store, "s_out", "x") == [1, 2, 3, 10]


@pytest.mark.parametrize("spelling", ['#include "%s"', "include '%s'"])
def test_includes_are_inlined_only_if_they_need_an_edit(project, spelling):
    project.write("inc/declarations.h", "integer, intent(in) :: k\nreal, intent(out) :: x\n")
    project.write("inc/check.h", f"x = 1\n{spelling % 'nested.h'}\n")
    project.write("inc/nested.h", "if (k == 1) return\n")
    project.write("whole.inc", "subroutine t(y)\ny = 8\nend\n")
    includes = [spelling % name for name in ("declarations.h", "check.h", "whole.inc")]
    text = "subroutine s(k, x)\n{}\n{}\nx = 2\nend\n{}\n".format(*includes)
    text += "call s(1, x); call s(2, x); call t(x); end\n"
    store = project.capture(text, "--routine s --routine t --calls all", "p.F90", "-Iinc")
    assert series(store, "s_out", "x") == [1, 2]
    assert series(store, "t_out", "y") == [8]
    project.fortap("instrument p.F90 --routine s -Iinc -o out")
    written = (project.path / "out/p.F90").read_text()
    assert [include in written for include in includes] == [True, False, True]
    assert (project.path / "out/whole.inc").exists()


def test_an_included_source_is_not_compiled_on_its_own(project):
    project.write("body.f90", "x = 4\nreturn\n")
    project.write("p.f90", "subroutine s(x)\ninclude 'body.f90'\nend\ncall s(x)\nend\n")
    project.fortap("run . --routine s")
    assert project.open().savepoint("s_out")["x"] == 4


def test_line_markers_of_an_earlier_tool_are_followed(project):
    text = """
        # 1 "s.fypp"
        #define ONE 1
        subroutine s(x)
        # 40 "s.fypp"
          x = ONE
        # 40 "s.fypp"
          if (x > 0) return
          x = 2
        end
        call s(x); print *, __LINE__; end
    """
    assert project.capture(text, "--routine s", "p.F90").savepoint("s_out")["x"] == 1
    project.write("p.F90", text.replace("x = 2", "x = (2"))
    assert "s.fypp:41: error" in project.error("plan p.F90 --routine s")


def test_directives_in_a_lower_case_file_turn_preprocessing_on(project):
    project.write("p.f90", SPLIT)
    project.fortap("run p.f90 --routine s -DLIMIT=0 -D EXTRA")
    assert project.open().savepoint("s_in")["extra"] == 5


def test_the_compilers_own_macros_are_seen(project):
    text = """
        #if defined(__GFORTRAN__) || defined(__flang__)
        subroutine s(known)
        #else
        subroutine s(unknown)
        #endif
        end
        call s(1); end
    """
    assert list(project.capture(text, "--routine s", "p.F90").savepoints[0]) == ["known"]


def test_the_index_follows_changes_of_sources_includes_and_flags(project):
    def arguments(flags=""):
        routine = project.json(f"plan p.F90 --routine s -Ia -Ib {flags}")["routines"][0]
        return [field["name"] for field in routine["savepoints"][0]["fields"]]

    project.write("p.F90", '#include "s.h"\n')
    assert "s.h" in project.error("plan p.F90 --routine s -Ia -Ib")
    project.write("b/s.h", "#ifndef GONE\nsubroutine s(x)\nend\n#endif\n")
    assert arguments() == ["x"]
    assert "no routine named s" in project.error("plan p.F90 --routine s -Ia -Ib -DGONE")
    project.write("a/s.h", "subroutine t(y)\nend\n")
    assert "no routine named s" in project.error("plan p.F90 --routine s -Ia -Ib")
    project.write("a/s.h", "subroutine s(y)\nend\n")
    assert arguments() == ["y"]


def test_the_index_leaves_no_statements_to_the_garbage_collector(project):
    def statements():
        return sum(isinstance(each, Statement) for each in gc.get_objects())

    text = "module m\ncontains\nsubroutine s\ncontains\nsubroutine t\nend\nend\nend\n"
    path = str(project.write("m.f90", text))
    gc.disable()
    try:
        before = statements()
        (summary,) = summaries([path], fortran_compiler(), Flags())
        assert statements() == before
    finally:
        gc.enable()
    assert [each.name for each in summary.definitions] == ["m", "m::s", "m::s::t"]


@pytest.mark.gfortran
def test_files_that_are_preprocessed_together_stay_apart(project, monkeypatch):
    texts = {
        "a.F90": b"#define NAME first\nsubroutine NAME\nend",
        "b.F": b"#define OTHER\n      subroutine NAME\nc comment\n      end\n",
        "c.F90": b'#include "lost.h"\n',
    }
    paths = [str(project.write(name, text)) for name, text in texts.items()]
    how = fortran_compiler(), Flags()
    alone = {path: preprocess(path, *how) for path in paths[:2]}
    assert preprocess_together(paths[:2], *how) == alone
    monkeypatch.setattr("fortap.model.index._FEWEST_BATCHES", 1)
    for batch in (paths[:2], paths):
        monkeypatch.setenv("FORTAP_CACHE", str(project.path / f"cache{len(batch)}"))
        found = summaries(batch, *how)
        assert [d.name for summary in found for d in summary.definitions] == ["first", "name"]
    assert [bool(summary.problem) for summary in found] == [False, False, True]
    assert "lost.h" in found[2].problem.cause


def test_macros_reach_neither_generated_code_nor_an_inlined_include(project):
    project.write(
        "body.inc", "if (x > 0) then ! /* no comment\nLIMIT = 3; x = LIMIT; return\nend if\n"
    )
    text = """
        #define LIMIT 7
        #define kind 8
        #define lbound(a) 1
        subroutine s(x, a)
          real(kind) a(2:3)
          include 'body.inc'
          x = LIMIT
        end
        real(kind) :: a(2) = 0
        x = 1; call s(x, a); print *, x
        end
    """
    after = project.replayed(text, "--routine s", "p.F90").savepoint("s_out")
    assert after["x"] == 3 and after.bounds("a") == ((2, 3),)


@pytest.mark.parametrize("name", ["p.F90", "p.F"])
def test_a_macro_that_was_expanded_may_not_change(project, name):
    text = """
        |#define LEAVE(v) v = v*FACTOR; return
        |      subroutine s(x)
        |      character(LENGTH) t
        |      common /c/ t
        |      t = FREE
        |      if (x > LIMIT(1, 2)) then; t = TAG; LEAVE(x); end if
        |      end
    """
    given = {"FACTOR": "2.0", "LENGTH": "17", "TAG": '"a b"', "LIMIT(a,b)": "max(a, b)"}

    def compiled(**changed):
        words = [f"-D{key}={value}" for key, value in ({"FREE": "'b'"} | given | changed).items()]
        return project.sh([FC, *words, *config, "-c", f"out/{name}"], status=None)

    project.write(name, text)
    words = [f"-D{key}={value}" for key, value in given.items()]
    project.sh(["fortap", "instrument", name, "--routine", "s", "-o", "out", "-DFREE='a'", *words])
    config = project.fortap("config --fflags").stdout.split()
    assert (same := compiled()).returncode == 0, same.stderr
    for key, value in zip(given, ["3.0", "18", '"a  b"', "min(a, b)"], strict=True):
        assert compiled(**{key: value}).returncode, key
