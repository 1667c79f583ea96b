"""`fortap pp-ser`: its flags, its errors, and text that is not preprocessed yet."""

import os
import re

import pytest
from conftest import FC, PP_SER
from hypothesis import given
from hypothesis import strategies as st

from fortap.capture.frontends.ser.calls import Options
from fortap.capture.frontends.ser.expand import expand
from fortap.errors import FortapError


def calls_in(text):
    joined = re.sub(r"&\s*\n\s*&?", "", text)
    lines = (re.sub(r"\s", "", line).lower().replace('"', "'") for line in joined.splitlines())
    return [line for line in lines if line.startswith(("call", "if(", "case", "acc_prefix"))]


def test_the_whole_grammar_gives_upstreams_calls(project):
    shapes = ["", "I", "J", "J2", "K", "K1", "IJ", "IJ3", "IK", "IK1", "JK", "JK1", "IJK", "ijk1"]
    directives = [
        "INI directory='.' prefix='a b' IF first",
        "opt verbosity=on other=2",
        "metainfo n a=1 IF (n>1)",
        *(f"reg u real {shape}" for shape in shapes),
        "register n integer 1 2 3 4 0 0 0 0 0 0 0 0",
        "registertracers",
        "tracer QV#tens@nnow $1-n#bd $i %all#surf IF wet",
        "sav Dycore.Step-in step=n",
        "acc u=u(:,:,n) v=v",
        "dat u=u w=u+v m=merge(1,0,f)",
        "kbu k=k k_size=nz u=u(:,:,k)",
        *(f"mod {mode}" for mode in ("write", "read", "read-perturb", "CPU", "GPU", "chosen")),
        "ver   call   anything(1)",
        "on",
        "off",
        "",
        "cle",
    ]
    project.write(
        "p.f90",
        "module m\ncontains\nsubroutine s\n"
        + "".join(f"!$ser {d}\n" for d in directives)
        + "end subroutine\nend module\n",
    )
    for flags in (["-p"], ["-p", "-s", "--acc-if=gpu"]):
        theirs, ours = (
            project.sh([*tool, *flags, "p.f90"]).stdout for tool in (PP_SER, ["fortap", "pp-ser"])
        )
        assert calls_in(ours) == calls_in(theirs) and len(calls_in(ours)) > 50


@pytest.mark.parametrize("defines", ["", "-DSERIALIZE", "-DSERIALIZE -DWIDE"])
def test_every_branch_of_the_result_compiles_and_keeps_its_lines(project, defines):
    text = """
    #ifdef WIDE
    real(8) function twice(x, n)
    #else
    real function twice(x, n)
    #endif
      real, intent(in) :: x
      integer, intent(in) :: n
      !$ser data x=x
      twice = 2*x
    end
    subroutine halved(a, &
    #ifdef WIDE
      b, c)
    #else
      b)
    #endif
      interface
        subroutine other(a)
          real, intent(in) :: a
        end subroutine
      end interface
      real, intent(in) :: a
    #ifdef NEVER
      !$ser data b=b
    #endif
      !$ser verbatim #ifdef WIDE
      !$ser data a=a
      !$ser verbatim #endif
      print *, __LINE__
    end
    !$ser off
    call halved(1., 2. &
    #ifdef WIDE
      , 3. &
    #endif
      )
    end
    """
    project.write("p.F90", text)
    project.fortap("pp-ser -o out.F90 p.F90")
    assert (project.path / "out.F90").read_text().count("intent(in)") == 4
    project.sh(
        f"{FC} {defines} out.F90 {project.fortap('config --fflags --libs').stdout} -o program"
    )
    assert project.sh("./program").stdout.split() == ["29"]


def test_files_and_directories(project):
    directive = "subroutine s\n!$ser on\nend\n"
    project.write("src/a.f90", directive)
    project.write("src/deep/b.F90", b"! caf\xe9\r\nend")
    project.write("src/deep/notes.txt", "")
    project.fortap(f"pp-ser -r -d out {project.path}/src")
    assert (project.path / "out/deep/b.F90").read_bytes() == b"! caf\xe9\r\nend"
    assert sorted(path.name for path in (project.path / "out").rglob("*.*")) == ["a.f90", "b.F90"]
    project.fortap("pp-ser -d out src/a.f90")
    os.utime(project.path / "out/a.f90", (1, 1))
    project.fortap("pp-ser --verbose --ignore-identical --output-dir=out/ src/a.f90")
    assert (project.path / "out/a.f90").stat().st_mtime == 1
    project.fortap("pp-ser -i -m one,two -d out src/a.f90")
    assert "use two" in (project.path / "out/a.f90").read_text()
    assert "overwrite a source" in project.error("pp-ser -d src src/a.f90")
    project.write("bad.f90", "!$ser nonsense\n")
    project.error("pp-ser -d new src/a.f90 bad.f90")
    assert (
        not (project.path / "new").exists()
        and (project.path / "src/a.f90").read_text() == directive
    )


@pytest.mark.parametrize(
    ("directive", "cause"),
    [
        ("!$ser ^dta a=a", "unknown directive dta"),
        ("!$ser data a=a^(1", "not closed"),
        ("!$ser data a=a^) b=b", "closes no bracket"),
        ("!$ser data a=^'x", "string is not closed"),
        ("!$ser data a=a b^=", "value of b is missing"),
        ("!$ser data a= b^=b", "a second ="),
        ("!$ser data a=a ^b", "expected NAME=VALUE"),
        ("!$ser data a=a ^IF", "no condition"),
        ("!$ser data IF x a^=a", "must come last"),
        ("!$ser data a=a ^&", "not continued"),
        ("!$ser^& a=a", "continues no directive"),
        ("!$ser data a=a &\n!$ser&   b=b^(", "not closed"),
        ("!$ser savepoint ^n=1", "one name"),
        ("!$ser savepoint a ^b", "one name"),
        ("!$ser data_kbuff ^k=k a=a", "k and k_size"),
        ("!$ser mode ^read-perturbed", "one mode"),
        ("!$ser register u ^text", "a name and a type"),
        ("!$ser data a=a^; b=b", "has no ;"),
        ("!$ser data a=a IF (x) ^THEN", "has no THEN"),
        ("!$ser on ^now", "takes nothing"),
        ("!$ser init^", "needs something"),
    ],
)
def test_a_malformed_directive_has_its_place_and_a_caret(directive, cause):
    with pytest.raises(FortapError) as caught:
        expand(f"program p\n  {directive.replace('^', '')}\nend\n", "p.f90", Options())
    head, excerpt, caret, remedy = str(caught.value).splitlines()
    marked = directive.splitlines()[-1]
    assert (
        head.startswith(f"p.f90:{1 + len(directive.splitlines())}: ") and cause in head and remedy
    )
    assert excerpt.strip() == marked.replace("^", "") and caret.index("^") - 4 == marked.index("^")


WORDS = [
    "a",
    "=",
    " ",
    " ",
    "(",
    ")",
    "'",
    "&",
    "\n!$ser& ",
    "IF",
    "k=k",
    "k_size=2",
    ",",
    "!",
    "+",
    "%",
    "real",
    "\t",
    "==",
    "$1",
]


@given(
    st.sampled_from(
        ["data", "acc", "kbu", "savepoint", "mode", "reg", "tracer", "ver", "zero", "init", ""]
    ),
    st.lists(st.sampled_from(WORDS), max_size=12),
    st.booleans(),
)
def test_any_directive_is_expanded_or_refused(keyword, words, fixed):
    text = f"      subroutine s(a)\n!$ser {keyword} {''.join(words)}\n      end\n"
    try:
        lines = expand(text, "p.f90", Options(fixed, markers=False)).splitlines()
    except FortapError as error:
        assert error.where.line >= 2 and "^" in error.excerpt
    else:
        assert (lines[0], lines[-1]) == ("      subroutine s(a)", "      end")
        assert not any(line.startswith("!$ser") for line in lines)
