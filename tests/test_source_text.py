"""Each kind of source text compiles, prints the same, and is captured at the right points."""

import pytest
from conftest import GNU, series

DOUBLE = """\
module m
contains
  subroutine twice(x, n)  ! doubles
    integer, intent(in) :: n
    real, intent(inout) :: x(n)
    if (n > 2) return
    x = 2*x
  end subroutine
end module
program p
  use m
  real :: x(3) = 1
  call twice(x, 2)
  call twice(x, 3)
  print *, x, 'it''s ! not; a comment &'
end program
"""


@pytest.mark.parametrize("name", ["p.f90", "p.F90"])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.upper(),
        lambda text: text.replace(b"  ", b"\t"),
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"doubles", b"f\xfcr \x85\x0c \xa0 \xe2\x80\xa8 end"),
        lambda text: text.rstrip(),
        lambda text: text.replace(b"\n", b"   \n\n"),
    ],
    ids=["upper", "tabs", "crlf", "bom", "latin-1", "no-final-newline", "blanks"],
)
def test_as_people_save_it(project, saved, name):
    text = DOUBLE if name == "p.f90" else f"#define N 2\n{DOUBLE.replace('> 2', '> N')}"
    text = text.replace("N", "LIMIT").encode()
    text = saved(text).replace(b"#DEFINE", b"#define")
    store = project.capture(text, "--routine Twice --calls all", name)
    assert series(store, "twice_in", "x") == [[1, 1], [2, 2, 1]]
    assert series(store, "twice_out", "x") == [[2, 2], [2, 2, 1]]


def test_other_lines_are_kept_byte_for_byte_and_the_source_is_untouched(project):
    text = DOUBLE.replace("\n", " \r\n").encode().replace(b"doubles", b"\xe9")
    source = project.write("p.f90", text)
    project.fortap("instrument p.f90 --routine twice -o out")
    written = iter((project.path / "out/p.f90").read_bytes().splitlines(keepends=True))
    assert all(line in written for line in text.splitlines(True) if b"return" not in line)
    assert source.read_bytes() == text


def test_compiler_errors_name_the_original_line(project):
    project.write("p.f90", DOUBLE.replace("x = 2*x", "x = 'text'"))
    assert "p.f90:7:" in project.error("run p.f90 --routine twice")


def test_every_way_out(project):
    text = """
        subroutine ways(k, x)
          integer k, x, i
          x = 1; if (k == 1) return; x = 2
          if (k == 2) &
            ! a comment between the lines

            & RETURN ! and one after
          x = 3
          if (k == 3) go to 99999
          block
            integer :: x
            x = -1
            if (k == 4) ret&
              &urn
          end block
          x = 5
          associate (x => k)
            if (x == 5) then; return; end if
          end associate
          x = 6
          if (k == 6) go to 20
          do i = 1, 3
            x = 7
            select case (k)
            case (7); return
            end select
          end do
          x = 8
          call outer(x)
       20 return
        99999 end
        subroutine outer(x)
          integer x
          call inner
          x = x + 1
        contains
          subroutine inner
            return
          end subroutine
        end
        integer k, x
        do k = 1, 8
          call ways(k, x); print *, x
        end do
        end
    """
    store = project.capture(text, "--routine ways --routine outer --calls all")
    assert series(store, "ways_out", "x") == [1, 2, 3, 3, 5, 6, 7, 9]
    assert series(store, "outer_out", "x") == [9]


def test_a_routine_on_one_line_and_one_with_no_code(project):
    text = """
        subroutine a(x); real x; x = x + 1; end
        subroutine b(x); real x; end subroutine
        subroutine c
        end
        x = 1; call a(x); call b(x); call c; print *, x; end
    """
    store = project.capture(text, "--routine a --routine b --routine c")
    assert [(s.name, dict(s)) for s in store.savepoints] == [
        *[("a_in", {"x": 1}), ("a_out", {"x": 2}), ("b_in", {"x": 2}), ("b_out", {"x": 2})],
        *[("c_in", {}), ("c_out", {})],
    ]


def test_a_jump_to_the_first_statement_is_not_a_new_call(project):
    text = """
        subroutine s(n)
        10 n = n + 1
        if (n < 5) go to 10
        end
        n = 0; call s(n); end
    """
    store = project.capture(text, "--routine s --calls all")
    assert [savepoint["n"] for savepoint in store.savepoints] == [0, 5]


def test_long_lines_and_names_stay_within_the_width(project):
    name = "a" * 63
    line = f"if ({name}(1,1) > 0)".ljust(126) + "return"
    text = f"subroutine s({name})\nreal, optional :: {name}(:,:)\n{line}\n{name} = 9\nend\n"
    text = f"module m\ncontains\n{text}end\nuse m\nreal x(1,1)\nx = 1\ncall s(x)\nend\n"
    store = project.capture(text, "--routine s -o capture", fflags="-std=f2018 -Werror")
    assert store.savepoint("s_out")[name] == 1


def test_headers(project):
    text = """
        module first
          implicit none
          interface pick
            module procedure f
          end interface
          interface
            subroutine elsewhere(a)
              real a
            end subroutine
          end interface
          type t
            integer :: i
          contains
            PRIVATE
            procedure, nopass :: f
          end type
        contains
          recursive real(kind=kind(1d0)) function f(a, & ! first
          ! between

              b) result(r)
            real(8), intent(in) :: a
            interface
              real(8) function b(x)
                real(8), intent(in) :: x
              end function
            end interface
            type local
              real z
            end type
            enum, bind(c)
              enumerator :: one = 1
            end enum
            r = b(a) + one
          end function
        end module
        module second
          use first, only: choose => pick
        contains
          function half(x)
            real(8), intent(in) :: x
            real(8) half
            half = x/2
          end function
        end
        program p
          use second, only: go => choose, half
          print *, go(4d0, half), inside(2)
        contains
          integer function inside(n)
            inside = n*n
          end function
        end
    """
    store = project.capture(text, "--routine first::f --routine half --routine inside")
    assert dict(store.savepoint("f_in")) == {"a": 4}
    assert "procedure" in store.savepoint("f_in").missing["b"]
    assert dict(store.savepoint("f_out")) == {"r": 3}
    assert dict(store.savepoint("half_out")) == {"half": 2}
    assert dict(store.savepoint("inside_out")) == {"n": 2, "inside": 4}


def test_submodules(project):
    project.write(
        "z.f90",
        """
        module shapes
          interface
            module subroutine grow(x, by)
              real, intent(inout) :: x(0:)
              real, intent(in), optional :: by
            end subroutine
            pure module function area(r) result(a)
              real, intent(in) :: r
              real :: a
            end function
          end interface
        end module
        submodule (shapes) middle
        contains
          pure module function area(r) result(a)
            real, intent(in) :: r
            real :: a
            a = 3*r*r
          end function
        end submodule
        """,
    )
    project.write(
        "a.f90",
        """
        submodule (shapes:middle) leaf
        contains
          module procedure grow
            x(0) = area(x(1))
          end procedure
        end submodule
        """,
    )
    project.write("main.f90", "use shapes\nreal :: x(2) = 2\ncall grow(x)\nend\n")
    project.fortap("run . --routine shapes::grow --routine area")
    store = project.open()
    assert store.savepoint("grow_out")["x"].tolist() == [12, 2]
    assert store.savepoint("grow_in").missing == {"by": "absent"}
    assert store.savepoint("area_out")["a"] == 12
    assert "a.f90:1: error: module shapes:middle" in project.error("plan a.f90 --routine grow")


def test_names_of_the_user_never_collide_with_generated_ones(project):
    text = """
        module everything
          integer :: present = 1
        end module
        module m
          real :: int
        contains
          subroutine s(size, lbound, kind, allocated, fortap_field, jg, rank, continue)
            use everything
            integer :: size(2:), lbound, kind, fortap_field, fortap1_enter, jg, rank(1), continue
            integer, allocatable, optional :: allocated(:)
            rank(1) = 5
            continue = size(2) + lbound + kind + present
          end subroutine
        end module
        use m
        integer, allocatable :: a(:)
        integer r(1), c
        a = [7]
        call s([1, 2], 3, 4, a, 5, 1, r, c)
        print *, c
        end
    """
    out = project.capture(text, "--routine s").savepoint("s_out")
    assert out.bounds("size") == ((2, 3),)
    assert (out["continue"], out["allocated"][0], out["fortap_field"]) == (9, 7, 5)


FIXED = """
    |C     A COMMENT WITH AN APOSTROPHE'S QUOTE
    |      DOUBLE PRECISION FUNCTION TOTAL(A, LDA,                           CARD0010
    |* BETWEEN
    |     $    N, K)                                                         CARD0020
    |      IMPLICIT DOUBLE PRECISION (A-H, O-Z)
    |      DIMENSION A(LDA, N), W(2)
    |      COMMON /BLK/ SCALE, V(2)
    |      EQUIVALENCE (W(1), FIRST)
    |      CHARACTER*8 TEXT
    |      DATA TEXT /'A;B!C'/
    |      SQ(X) = X * X
    |      PLUS(X, Y) = SQ(X) + Y
    |      V(K) = 0
    |      TO TAL = 0
    |      DO 10 J = 1, N
    |      DO10I=1,LDA
    |         TOTAL = PLUS(A(I, J), TOTAL)
    |   10 IF (K .EQ. 1 .AND. I .EQ. 2 .AND. J .EQ. 1 .AND. N .GT. 0) RE TURNCARD0030
    |   20 FORMAT (6HDON'T!, 1X, 2H;;)
    |      WRITE (*, 20)
    |      IF (K - 2) 99, 99, 30
    |   30 TOTAL = -1
    |   99 END
    |      PROGRAM MAIN
    |      DOUBLE PRECISION A(2, 2), TOTAL, T
    |      DATA A /1, 2, 3, 4/
    |      DO 5 K = 1, 2
    |         T = TOTAL(A, 2, 2, K)
    |    5    PRINT *, T
    |      END
"""


def test_fixed_form(project):
    flags = "-std=legacy" if GNU else ""
    store = project.capture(FIXED, "--routine total --calls all", "p.f", flags)
    assert series(store, "total_out", "total") == [5, 30]
    assert store.savepoint("total_in", call=1)["a"].tolist() == [[1, 3], [2, 4]]


def test_fixed_form_with_tabs_and_ampersands_in_column_73(project):
    text = (
        "      subroutine s(a,".ljust(72) + "&\n     & b)\n\treal a,\n\t1 b\n"
        "\tif (a .gt. 0) goto 7\n\tb = 1\n\treturn\n7\tb = 2\n      end\n"
        "\tcall s(1., b)\n\tcall s(0., b)\n\tend\n"
    )
    store = project.capture(text.encode(), "--routine s --calls all", "p.f")
    assert series(store, "s_out", "b") == [2, 1]


def test_fixed_form_with_132_columns(project):
    text = f"      subroutine s(a,{' ' * 70}b)\n      b = a\n      if (a > 0){' ' * 110}return\n"
    text += "      b = 0\n      end\n      call s(3., b)\n      end\n"
    store = project.capture(text.encode(), "--routine s", "p.f", "-ffixed-line-length-132")
    assert store.savepoint("s_out")["b"] == 3
    assert "line-length" in project.error("plan p.f --routine s")


ENTRIES = """
    |      SUBROUTINE ONE(A)
    |      REAL A, B
    |      ENTRY EARLY(A)
    |      INTEGER N
    |      A = A + 1
    |      IF (A .GT. 100) RETURN
    |      ENTRY TWO(A)
    |      A = A * 2
    |      RETURN
    |      ENTRY THREE(N, B)
    |      B = N
    |      END
    |      X = 1
    |      CALL TWO(X)
    |      CALL ONE(X)
    |      CALL EARLY(X)
    |      CALL THREE(7, X)
    |      PRINT *, X
    |      END
"""


@pytest.mark.parametrize("names", ["one", "two", "three", "early", "one two three early"])
def test_entry(project, names):
    options = " ".join(f"--routine {name}" for name in names.split())
    store = project.capture(ENTRIES, f"{options} --calls all", "p.f")
    expected = {
        "two": ("a", 1, 2),
        "one": ("a", 2, 6),
        "early": ("a", 6, 14),
        "three": ("b", 14, 7),
    }
    assert len(store.savepoints) == 2 * len(names.split())
    for name in names.split():
        field, *values = expected[name]
        assert [store.savepoint(f"{name}_{end}")[field] for end in ("in", "out")] == values


def test_alternate_returns_and_implicit_procedures(project):
    text = """
        |      SUBROUTINE S(K, *, F, G, C, *)
        |      CHARACTER*4 C
        |      CALL G(K)
        |      K = K + INT(F(0.)) + LEN(C(1:1)) - 1
        |      IF (K .EQ. 11) RETURN 1
        |      IF (K .EQ. 12) RETURN K - 10
        |      END
        |      SUBROUTINE ADD(K)
        |      K = K + 10
        |      END
        |      INTRINSIC SIN
        |      EXTERNAL ADD
        |      DO 30 I = 1, 3
        |      K = I
        |      CALL S(K, *10, SIN, ADD, 'ABCD', *20)
        |      PRINT *, 'NORMAL'
        |   10 PRINT *, 'FIRST'
        |   20 PRINT *, 'SECOND'
        |   30 CONTINUE
        |      END
    """
    store = project.capture(text, "--routine s --calls all", "p.f")
    assert series(store, "s_out", "k") == [11, 12, 13]
    assert set(store.savepoints[0]) == {"k", "c"}
    assert set(store.savepoints[0].missing) == {"*", "f", "g"}


def test_an_assignment_to_a_modules_array_is_not_a_statement_function(project):
    project.write("m.f90", "module m\nreal table(2)\nend\nmodule again\nuse m, t => table\nend\n")
    project.write(
        "s.f90",
        """
        subroutine s(i, x)
          use again
          f(y) = y + 1
          t(i) = bump(x)
          x = f(x)
        end
        function bump(x)
          x = x + 10; bump = 0
        end
        x = 0; call s(1, x); end
        """,
    )
    project.fortap("run . --routine s")
    assert [savepoint["x"] for savepoint in project.open().savepoints] == [0, 11]
    assert "s.f90:2: error: module again" in project.error("plan s.f90 --routine s")


@pytest.mark.parametrize("level", ["-O0", "-O3"])
def test_pure_and_elemental(project, level):
    text = """
        module m
        contains
          pure subroutine add(a, b)
            real, intent(in) :: a(:)
            real, intent(inout) :: b
            b = b + sum(a)
          end subroutine
          elemental real function square(x)
            real, intent(in) :: x
            square = x*x
          end function
          integer function same(n)
            integer, intent(in) :: n
            same = n
          end function
        end module
        use m
        real :: b(3) = 0
        do concurrent (i=1:3)
          call add([1., real(i)], b(i))
        end do
        b = square(b)
        k = same(1)
        k = same(1) + k
        print *, b, k
        end
    """
    options = "--routine add --routine square --routine same --calls all"
    store = project.capture(text, options, fflags=level)
    assert sorted(series(store, "add_out", "b")) == [2, 3, 4]
    assert sorted(series(store, "square_out", "square")) == [4, 9, 16]
    assert series(store, "same_out", "same") == [1, 1]


def test_device_routines_are_refused_by_name(project):
    project.write("p.f90", "subroutine k(x)\n!$ACC ROUTINE SEQ\nx = 1\nend\ncall k(x)\nend\n")
    message = project.error("plan p.f90 --routine k --fflags -fopenacc")
    assert "p.f90:1: error: cannot capture k" in message and "OpenACC" in message
    project.fortap("run p.f90 --routine k")
    assert project.open().savepoint("k_out")["x"] == 1


@pytest.mark.gfortran
@pytest.mark.parametrize("fflags", ["", "-fopenmp"])
def test_directives_and_conditional_lines_suit_builds_with_and_without_openmp(project, fflags):
    text = """
        subroutine s(x)
          !$ use omp_lib
          real :: x(4)
          integer, save :: mine
          !$ integer :: threads
          !$omp threadprivate &
          !$omp (mine)

          !$omp parallel do &
          !$omp private(i)
          do i = 1, 4
            x(i) = i
          end do
          !$ threads = omp_get_max_threads()
          !$ if (threads > 0) return
          x = -x
        end
        real x(4); x = 0; call s(x); end
    """
    project.build(text, "--routine s", fflags=fflags)
    project.sh("./program")
    assert [s["x"][3] for s in project.open().savepoints] == [0, 4 if fflags else -4]


def test_an_error_elsewhere_stops_nothing(project):
    project.write("p.f90", DOUBLE.replace("contains", "contains\nsubroutine bad\nx = ((\nend\n"))
    project.write("other.f90", "module broken\nsubroutine\n")
    project.write("third.F90", '#include "nowhere.h"\n')
    assert project.json("plan . --routine twice")["routines"][0]["name"] == "m::twice"


@pytest.mark.gfortran
def test_generated_code_is_free_of_warnings(project):
    flags = "-Wall -Wextra -std=f2018 -Werror -fcheck=all -O2"
    project.build(DOUBLE, "--routine twice --meta n=n --when 'n > 0'", fflags=flags)
    assert "captured 1 of 2 calls" in project.sh("./program").stderr


@pytest.mark.gfortran
def test_older_spellings_and_a_return_at_the_end_of_a_full_line(project):
    text = f"""
        |      SUBROUTINE S(X)
        |      CHARACTER*4, C
        |      COMMON A, /B/ D(2), E // F
        |      IF (X .LT. 0) END FILE 10
        |      CALL T(%VAL(1))
        |      X = 2;{" " * 53};RETURN
        |      END
        |      SUBROUTINE T(I)
        |      END
        |      X = 1
        |      CALL S(X)
        |      END
    """.replace(" ;RETURN", "RETURN")
    store = project.capture(text, "--routine s", "p.f", "-std=legacy")
    assert store.savepoint("s_out")["x"] == 2
