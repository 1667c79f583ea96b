"""Every intrinsic type, kind, rank and attribute arrives in NumPy with its exact value."""

import numpy as np
import pytest
from conftest import GNU, series


def one_call(declarations, actuals, body="", setup=""):
    names = ", ".join(line.rpartition("::")[2].partition("(")[0].strip() for line in declarations)
    lines, passed = "\n".join(declarations), ", &\n".join(actuals)
    return (
        f"module m\ncontains\nsubroutine s({names})\n{lines}\n{body}\nend subroutine\nend module\n"
        f"program p\nuse m\n{setup}\ncall s({passed})\nend program\n"
    )


def test_types_and_kinds(project):
    cases = {
        **{
            f"integer({k})": (f"[-huge(1_{k}), 2_{k}]", f"i{k}", [1 - 2 ** (8 * k - 1), 2])
            for k in (1, 2, 4, 8)
        },
        **{f"real({k})": (f"[1.5_{k}, -2._{k}]", f"f{k}", [1.5, -2]) for k in (4, 8)},
        **{f"complex({k})": (f"[(1._{k}, -2._{k})]", f"c{2 * k}", [1 - 2j]) for k in (4, 8)},
        **{
            f"logical({k})": (f"[.true._{k}, .false._{k}]", "?", [True, False])
            for k in (1, 2, 4, 8)
        },
        "integer(16)": ("[-2_16**100]", "O", [-(2**100)]),
        "character(*)": ("['ab ', 'cde']", "S3", [b"ab ", b"cde"]),
        "character(*, 4)": ("[char(955, 4)//4_'x']", "U2", ["λx"]),
    }
    declarations = [f"{kind}, intent(in) :: a{n}(:)" for n, kind in enumerate(cases)]
    text = one_call(declarations, [actual for actual, _, _ in cases.values()])
    savepoint = project.capture(text, "--routine s").savepoint("s_in")
    for n, (_, dtype, values) in enumerate(cases.values()):
        assert savepoint[f"a{n}"].dtype == dtype
        assert savepoint[f"a{n}"].tolist() == values


@pytest.mark.gfortran
def test_wide_reals(project):
    wide = "selected_real_kind(18)"
    declarations = [f"real({wide}) :: x(3)", "real(16) :: q(4)", "complex(16) :: z"]
    actuals = [
        f"[real({wide}) :: -1, 1/3._16, 0]",
        "[1/3._16, -huge(1._16)/2, 0._16, tiny(1._16)/4]",
    ]
    savepoint = project.capture(
        one_call(declarations, [*actuals, "(1._16, -2._16)"]), "--routine s"
    ).savepoints[0]
    third = np.longdouble(1) / 3
    assert savepoint["x"].tolist() == [-1, third, 0]
    assert savepoint["q"].tolist() == [
        third,
        -(np.longdouble(2) ** 16383),
        0,
        np.finfo("g").tiny / 4,
    ]
    assert savepoint["z"] == 1 - 2j
    assert savepoint.raw("q")[:16].hex() == "55" * 14 + "fd3f"


def test_scalars_and_special_values(project):
    declarations = [
        "character(*) :: name",
        "character(*) :: empty",
        "logical :: flag",
        "real :: odd(3)",
        "integer, value :: n",
    ]
    setup = "real :: odd(3)\nodd = transfer([2143289344, 2139095040, -2147483647 - 1], odd)"
    text = one_call(declarations, ["'näme  '", "''", ".true.", "odd", "4"], "n = 5", setup)
    store = project.capture(text, "--routine s --meta 'nan=odd(1)' --meta 'inf=-odd(2)'")
    savepoint = store.savepoint("s_in", nan=np.nan, inf=-np.inf)
    assert (savepoint["name"], savepoint["empty"], savepoint["n"]) == ("näme  ", "", 4)
    assert savepoint["flag"] is np.True_
    assert savepoint["odd"].tobytes() == np.array([np.nan, np.inf, -0.0], "f4").tobytes()
    assert savepoint.bounds("n") == ()


def test_shapes_bounds_and_strides(project):
    declarations = [
        "real :: a(0:, -1:)",
        "real :: reversed(:, :)",
        "real :: none(5:, :)",
        "real :: thin(-3:-3, 2)",
        f"integer(1) :: deep({', '.join(':' * 15)})",
        "real :: any(..)",
        "real :: component(:)",
        "real :: negative(3:1)",
    ]
    setup = f"""
        type t; integer(1) :: pad; real :: x; end type
        type(t), target :: z(3)
        real, pointer :: c(:)
        real :: g(4, 3)
        integer(1) :: d(2{", 1" * 13}, 3)
        g = reshape([(i, i=1, 12)], [4, 3]); d = reshape([(int(i, 1), i=1, 6)], shape(d))
        z%x = [7, 8, 9]; c => z%x"""
    actuals = ["g", "g(4:1:-2, 3:1:-1)", "g(2:1, :)", "g", "d", "g(:, 2)", "c", "g"]
    savepoint = project.capture(
        one_call(declarations, actuals, "", setup), "--routine s"
    ).savepoints[1]
    g = np.arange(1, 13).reshape((4, 3), order="F")
    assert (savepoint["a"] == g).all() and savepoint.bounds("a") == ((0, 3), (-1, 1))
    assert (savepoint["reversed"] == g[::-2, ::-1]).all()
    assert (savepoint["none"].shape, savepoint["negative"].shape) == ((0, 3), (0,))
    assert savepoint.bounds("thin") == ((-3, -3), (1, 2))
    assert savepoint["deep"].shape == (2, *[1] * 13, 3)
    assert savepoint["deep"].ravel("F").tolist() == [1, 2, 3, 4, 5, 6]
    assert savepoint["any"].tolist() == [5, 6, 7, 8]
    assert savepoint["component"].tolist() == [7, 8, 9]


def test_intents_optionals_allocatables_and_pointers(project):
    text = """
        module m
        contains
          function f(i, o, io, plain, extra, grown, p, q, text) result(r)
            integer, intent(in) :: i
            integer, intent(out) :: o
            integer, intent(in out) :: io
            integer :: plain
            real, optional, allocatable :: extra(:)
            real, allocatable, intent(out) :: grown(:)
            real, pointer, intent(in) :: p(:), q
            character(:), allocatable :: text
            real, allocatable :: r(:)
            o = i; io = io + 1; p = 2; text = repeat('x', i)
            allocate(grown(-i:0), r(2:2)); grown = 1; r = 3
          end function
        end module
        use m
        real, allocatable :: extra(:), grown(:), r(:)
        real, pointer :: p(:), q => null()
        character(:), allocatable :: text
        allocate(p(5:6)); p = 1; io = 0; k = 0
        r = f(1, n, io, k, grown=grown, p=p, q=q, text=text)
        r = f(2, n, io, k, extra, grown, p, q, text)
        end
    """
    store = project.capture(text, "--routine f --calls all")
    first, last = store.savepoints[0], store.savepoints[-1]
    assert list(first) == ["i", "io", "plain", "p"]
    assert first.missing == {"extra": "absent", "q": "unassociated", "text": "unallocated"}
    assert list(last) == ["o", "io", "plain", "grown", "p", "text", "r"]
    assert last.missing["extra"] == "unallocated" and "extra" not in last
    assert [s.bounds("grown") for s in store.select("f_out")] == [((-1, 0),), ((-2, 0),)]
    assert (last.bounds("p"), last.bounds("r"), last["text"]) == (((5, 6),), ((2, 2),), "xx")
    assert (first["p"][0], last["p"][0]) == (1, 2)
    with pytest.raises(KeyError, match="absent"):
        first["extra"]


ASSUMED_SIZE = """
    subroutine s(a, lda, n, b, old)
      real a(lda, 0:*), b(*), old(1)
      a(1, 0) = -1
      n = 0
    end
    real a(2, 4), b(3)
    a = reshape([(i, i=1, 8)], [2, 4]); b = 5; n = 3
    call s(a, 2, n, b, b)
    end
"""


def test_assumed_size_takes_its_extent_on_entry(project):
    flags = "-fcheck=all" if GNU else ""
    store = project.capture(
        ASSUMED_SIZE, "--routine s --extent A=n --extent 's:b=min(n, 2)'", fflags=flags
    )
    out = store.savepoint("s_out")
    assert out["a"].tolist() == [[-1, 3, 5], [2, 4, 6]] and out.bounds("a") == ((1, 2), (0, 2))
    assert out["b"].shape == (2,)
    assert "--extent old=" in project.last.stderr


def test_assumed_size_is_never_guessed(project):
    savepoint = project.capture(ASSUMED_SIZE, "--routine s --extent old=3").savepoint("s_in")
    assert "a" not in savepoint and "--extent a=" in savepoint.missing["a"]
    assert "a is left out" in project.last.stderr
    assert savepoint["old"].tolist() == [5, 5, 5]


def test_memory_that_is_not_there_never_crashes_the_program(project):
    text = """
        module m
        contains
          subroutine s(wild, vast, never, n, short, rest)
            real, pointer :: wild(:, :)
            integer(8) :: n
            real :: vast(n), never(5), short(*), rest(..)
          end subroutine
          subroutine forward(wild, never, x)
            real, pointer :: wild(:, :)
            real :: never(5), x(*)
            call s(wild, x, never, 2_8**44, x, x)
          end subroutine
        end module
        use m
        use iso_c_binding
        type box; real, pointer :: p(:, :); end type
        type(box) :: b
        real, pointer :: never(:)
        real x(2)
        call c_f_pointer(transfer(4096_8, c_null_ptr), b%p, [10, 10])
        call c_f_pointer(transfer(8_8, c_null_ptr), never, [5])
        call forward(b%p, never, x)
        print *, 'alive'
        end
    """
    missing = project.capture(text, "--routine s --extent short=n").savepoint("s_in").missing
    assert "assumed size" in missing.pop("rest")
    assert missing == dict.fromkeys(["wild", "vast", "never", "short"], "unreadable")


@pytest.mark.gfortran
def test_promoted_default_kinds(project):
    text = one_call(["real :: x(0:1)", "integer :: jg"], ["[1., 2.]", "3"])
    flags = "-fdefault-real-8 -fdefault-integer-8 -fno-underscoring"
    store = project.capture(text, "--routine s --when 'jg > 0' --meta 'big=jg > 1'", fflags=flags)
    assert store.savepoint("s_in", jg=3, big=True)["x"].dtype == "f8"
    assert series(store, "s_in", "jg") == [3]


def test_a_field_over_2_gib(project):
    setup = "integer(1), allocatable :: a(:)\nallocate(a(2_8**31 + 5))\na(size(a, kind=8)) = 7"
    project.write("p.f90", one_call(["integer(1), intent(in) :: a(:)"], ["a"], "", setup))
    project.fortap("run p.f90 --routine s")
    field = project.open().savepoint("s_in")["a"]
    assert (field.size, field[-1]) == (2**31 + 5, 7)
    (project.path / "capture/run-1/rank-0.data").unlink()


@pytest.mark.gfortran
def test_a_cray_pointer_is_an_integer(project):
    text = "subroutine s(p)\nimplicit none\nreal x\npointer (p, x(2))\nend\ncall s(16_8)\nend\n"
    assert project.capture(text, "--routine s", fflags="-fcray-pointer").savepoints[0]["p"] == 16
