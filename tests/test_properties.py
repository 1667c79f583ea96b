"""Seeded random inputs against a simple model of the right answer."""

import ctypes
import random
import re

import numpy as np
import pytest
from conftest import ROOT, series
from fastcrc import crc32
from hypothesis import given
from hypothesis import strategies as st

from fortap.errors import FortapError
from fortap.rewrite.folding import Form, fold, literal
from fortap.source.compiler import fortran_compiler
from fortap.source.flags import Flags
from fortap.source.search import may_define
from fortap.source.statements import scan_fixed, scan_free


@given(st.lists(st.text("ab'\" &!;,", max_size=150), min_size=1, max_size=4), st.booleans())
def test_folded_statements_fit_and_read_back(texts, fixed):
    statement = f"call f({', '.join(map(literal, texts))})"
    lines = fold(statement, Form(fixed, 72), 4)
    assert max(map(len, lines)) <= 72
    (read,) = (scan_fixed if fixed else scan_free)(lines, Flags())
    found, inside, joined = [], False, False
    text, code = read.text(lines), read.code
    for at in range(len(code)):
        if code[at] == "'":
            if not inside and not joined and code[at - 1] != "'":
                found.append("")
            elif not inside and code[at - 1] == "'":
                found[-1] += "'"
            inside, joined = not inside, False
        elif inside:
            found[-1] += text[at]
        elif code[at] == "/":
            joined = True
    assert found == texts


def scramble(statements, choose, fixed):
    """Lays the statements out with random case, breaks, comments and semicolons."""
    text = ""
    for statement in statements:
        statement = "".join(choose.choice([c, c.upper()]) for c in statement)
        parts = []
        while statement:
            cut = choose.randint(2, 30)
            cut += statement[cut:].isspace()
            parts.append(statement[:cut])
            statement = statement[cut:]
        gap = choose.choice(["\n", " ! it's\n", "\n\n! return\n"])
        if text and choose.random() < 0.3 and len(text.rpartition("\n")[2]) < 38:
            text += "; "
        else:
            text += "\n      "
        text += (f"{gap}     +" if fixed else f"&{gap}  &").join(parts)
    return text + "\n"


@pytest.mark.parametrize("name", ["p.f", "p.f90"])
def test_any_layout_has_the_same_exits(project, name):
    choose, statements, expected = random.Random(3), [], {}
    for n in range(25):
        body = [f"subroutine s{n}(k, x)", "integer k, x"]
        for way in range(1, 4):
            leave = [[f"if (k == {way}) return"], [f"if (k == {way}) then", "return", "end if"]]
            body += [f"x = {10 * n + way}", *choose.choice(leave)]
        statements += [scramble([*body, "x = -1"], choose, name == "p.f"), "      end\n"]
        expected[f"s{n}"] = [10 * n + 1, 10 * n + 2, 10 * n + 3, -1]
    main = ["do k = 1, 4", *(f"call {routine}(k, i)" for routine in expected), "end do", "end"]
    text = "".join(statements) + "".join(f"      {line}\n" for line in main)
    options = " ".join(f"--routine {routine}" for routine in expected)
    store = project.capture(text.encode(), f"{options} --calls all", name)
    assert {routine: series(store, f"{routine}_out", "x") for routine in expected} == expected
    assert all(may_define(str(project.path / name), [routine], Flags()) for routine in expected)


def test_any_section_arrives_in_order(project):
    choose, lines, expected = random.Random(4), [], []
    whole = np.arange(70 * 60 * 50, dtype="i4").reshape((70, 60, 50), order="F")
    for _ in range(60):
        triplets = []
        for extent in whole.shape:
            low, high = choose.choice([(1, extent), sorted(choose.choices(range(1, extent), k=2))])
            step = choose.choice([1, 1, 1, 2, 7, -1, -3])
            triplets.append((low, high, step) if step > 0 else (high, low, step))
        lines.append(f"call s(a({', '.join(':'.join(map(str, t)) for t in triplets)}))")
        expected.append(
            whole[np.ix_(*(np.arange(a, b + np.sign(s), s) - 1 for a, b, s in triplets))]
        )
    text = "module m\ncontains\nsubroutine s(a)\ninteger, intent(in) :: a(:,:,:)\nend subroutine\nend\nuse m\n"
    text += "integer, save :: a(70,60,50)\ndo k=1,50; do j=1,60; do i=1,70\n"
    text += "a(i,j,k) = i-1 + 70*(j-1) + 4200*(k-1)\nend do; end do; end do\n"
    store = project.capture(text + "\n".join(lines) + "\nend\n", "--routine s --calls all")
    for savepoint, section in zip(store.select("s_in"), expected, strict=True):
        assert np.array_equal(savepoint["a"], section)


@pytest.mark.parametrize("define", ["-DFORTAP_SOFTWARE_CRC", ""])
def test_the_runtimes_crc_is_crc32c(project, define):
    project.sh(f"cc -O2 -shared -fPIC {define} {ROOT}/src/fortap/runtime/crc32c.c -o crc.so")
    library = ctypes.CDLL(str(project.path / "crc.so"))
    library.fortap_crc32c_start()
    library.fortap_crc32c.argtypes = [ctypes.c_uint32, ctypes.c_char_p, ctypes.c_size_t]
    library.fortap_crc32c.restype = ctypes.c_uint32
    choose = random.Random(5)
    for length in [*range(20), 4079, 4080, 4081, *choose.choices(range(30000), k=50)]:
        data = choose.randbytes(length)
        assert library.fortap_crc32c(77, data, length) == crc32.iscsi(data, 77)


def test_mangled_sources_give_errors_and_never_crashes(project):
    from fortap.build.rewriting import rewrite_all
    from fortap.capture.instrument import Build, duties_for
    from fortap.capture.targets import planned_in
    from fortap.model.program import Program
    from fortap.model.types import Types
    from fortap.model.usage import Analysis
    from fortap.settings import Settings

    choose, outcomes = random.Random(6), set()
    original = (ROOT / "examples/shallow_water/shallow_water.f90").read_text()
    settings = Settings(routine=("advance", "fill_halo"), memory=True)
    for _ in range(400):
        text = original
        for _ in range(choose.randint(1, 3)):
            at = choose.randrange(len(text))
            junk = choose.choice([*"&;'(),*:=!\n\t0", "end\n", "\nentry e\n", "\ncontains\n", ""])
            text = text[:at] + junk + text[at + choose.choice([0, 1, 9]) :]
        path = str(project.write(choose.choice(["p.f90"] * 9 + ["p.f"]), text.encode()))
        try:
            types = Types(Program(list, fortran_compiler(), Flags()))
            for duties in duties_for(planned_in(Analysis(types), path, settings).targets).values():
                rewritten = rewrite_all({path: duties}, types, settings, Build())
                outcomes.add(b"fortap_enter" in rewritten[path].text)
        except FortapError as error:
            outcomes.add(error.where.path == path and "refused")
    assert outcomes == {True, "refused"}


def test_random_overlapping_sections_replay(project):
    choose, pointers, calls = random.Random(7), 5, []

    def section():
        parts = []
        for extent in (6, 5, 4):
            first, last = choose.randint(1, extent), choose.randint(1, extent)
            step = choose.choice([1, 1, 2, 3]) * (1 if first <= last else -1)
            parts.append(choose.choice([":", f"{first}:{last}:{step}"]))
        return f"{choose.choice(['owned', 'outside', 'cells%y'])}({', '.join(parts)})"

    for _ in range(25):
        calls += [f"v({n})%p => {section()}" for n in range(1, pointers + 1)]
        calls.append(
            f"call s(v, {choose.choice(['owned', 'outside'])}(:, {choose.randint(1, 5)}, 2))"
        )
    text = """
        module m
          type view
            integer, pointer :: p(:, :, :)
          end type
          type cell
            integer :: x, y
          end type
          integer, target :: owned(6, 5, 4)
          type(cell), target :: cells(6, 5, 4)
        contains
          subroutine s(v, column)
            type(view) :: v(:)
            integer, target :: column(:)
            do i = 1, size(v)
              v(i)%p = mod(v(i)%p*3 + sum(column) + sum(owned) + sum(cells%y) + i, 1009)
            end do
          end subroutine
        end module
        use m
        type(view) :: v(5)
        integer, target :: outside(6, 5, 4)
        owned = reshape([(i, i=1, 120)], [6, 5, 4]); outside = -owned; cells%y = 2*owned
    """
    body = re.sub(r"cells%y(\(.*\))", r"cells\1%y", "\n".join(calls))
    store = project.replayed(f"{text}\n{body}\nend\n", "--routine s --calls all")
    assert len(store.savepoints) == 50 and "overlaps" not in project.last.stdout
