"""Module variables, COMMON and saved locals, wherever the routine's calls lead."""

import pytest
from conftest import series


def test_private_protected_and_allocatable_module_variables(project):
    text = """
        module tables
          private
          public :: lookup, fill, gain
          real, allocatable :: table(:)
          real, protected :: gain
          integer :: hits = 0, idle = 5
        contains
          subroutine fill()
            allocate (table(-1:1)); table = [1, 2, 3]; gain = 4
          end subroutine
          real function lookup(i)
            hits = hits + 1
            lookup = table(i) + hits
          end function
        end module
        module other
          integer :: hits = 100
        end module
        subroutine s(x)
          use tables, factor => gain
          use other
          x = lookup(1)*factor + hits
        end
        use tables
        call fill()
        do i = 1, 3
          call s(x); print *, x
        end do
        end
    """
    store = project.replayed(text, "--routine s --calls 2-3")
    before = store.savepoints[0]
    assert before.bounds("table") == ((-1, 1),) and before["gain"] == before["tables::gain"] == 4
    assert series(store, "s_out", "tables::hits") == [2, 3] and before["other::hits"] == 100
    assert "idle" not in before and "hits" not in before


def test_common_blocks_in_fixed_form(project):
    text = """
        |      SUBROUTINE S(X)
        |      IMPLICIT DOUBLE PRECISION (A-H,O-Z)
        |      PARAMETER (N=3)
        |      COMMON /WORK/ A(N), K
        |      X = A(K)
        |      CALL T(X)
        |      END
        |      SUBROUTINE T(X)
        |      REAL*8 X, B(2), C, TOTAL, ALIAS
        |      COMMON /WORK/ B, C, J // TOTAL
        |      EQUIVALENCE (ALIAS, B(2))
        |      TOTAL = TOTAL + X*C + ALIAS
        |      J = J + 1
        |      END
        |      REAL*8 A(3), TOTAL, X
        |      COMMON /WORK/ A, K // TOTAL
        |      A = (/2, 3, 5/)
        |      K = 1
        |      TOTAL = 0
        |      CALL S(X)
        |      CALL S(X)
        |      PRINT *, TOTAL
        |      END
    """
    store = project.replayed(text, "--routine s --calls all", name="p.f")
    assert series(store, "s_out", "total") == [13, 31] and series(store, "s_in", "k") == [1, 2]


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_saved_locals_of_the_routine_and_its_callees(project, level):
    text = """
        integer function counter()
          integer :: count = 0
          real, allocatable, save :: history(:)
          if (.not. allocated(history)) history = [0.]
          count = count + 1
          history = [history, real(count)]
          counter = count + int(sum(history))
        end
        subroutine s(k)
          integer counter
          logical first
          save
          data first/.true./
          if (first) offset = 10
          first = .false.
          offset = offset + 1
          k = counter() + int(offset)
          k = k + counter()
        end
        do i = 1, 3
          call s(k); print *, k
        end do
        end
    """
    store = project.replayed(text, "--routine s --calls all", fflags=level)
    assert series(store, "s_in", "count") == [0, 2, 4] and series(store, "s_out", "count") == [
        2,
        4,
        6,
    ]
    assert series(store, "s_out", "offset") == [11, 12, 13]
    assert store.savepoints[0].missing["history"] == "unallocated"


def test_calls_are_followed_through_generics_operators_associate_and_pointers(project):
    text = """
        module m
          type inner
            real :: a, b, c, d, idle
          end type
          type outer
            type(inner) :: parts(2)
          end type
          real :: for_integer = 0, for_operator = 0, for_assignment = 0, for_final = 0, idle = 0
          type money
            real :: amount
          contains
            final :: spend
          end type
          interface add
            module procedure add_integer
          end interface
          interface operator(.plus.)
            module procedure plus
          end interface
          interface assignment(=)
            module procedure assign
          end interface
        contains
          real function add_integer(i)
            add_integer = i + for_integer
          end function
          real function plus(x, y)
            real, intent(in) :: x, y
            plus = x + y + for_operator
          end function
          subroutine assign(m, x)
            type(money), intent(inout) :: m
            real, intent(in) :: x
            m%amount = x + for_assignment
          end subroutine
          subroutine spend(m)
            type(money) :: m
            for_final = for_final + m%amount
          end subroutine
          subroutine s(o, x)
            type(outer), target :: o
            type(inner), pointer :: p
            p => o%parts(2)
            associate (first => o%parts(1), c => o%parts(2)%c)
              x = (first%a + add(1)) .plus. (p%b + c)
            end associate
            block
              type(money) :: m
              m = x
            end block
            p%d = x
          end subroutine
        end module
        use m
        type(outer) :: o
        o%parts = [inner(1, 2, 3, 4, 0), inner(5, 6, 7, 8, 0)]
        for_integer = 10; for_operator = 100; for_assignment = 1000; for_final = 0.5
        call s(o, x)
        print *, x, for_final
        end
    """
    after = project.replayed(text, "--routine s").savepoint("s_out")
    assert after["for_final"] == 1125.5 and after["o%parts%d"].tolist() == [4, 125]
    assert not [name for name in after if "idle" in name]


def test_a_routine_inside_the_main_program_has_its_variables(project):
    text = """
        program main
          type t
            real, allocatable :: x(:)
          end type
          type(t) :: v
          print *, 'started'
          v%x = [1, 2]
          do step = 1, 2
            call s(3.)
          end do
          print *, v%x
        contains
          subroutine s(factor)
            v%x = v%x*factor + step
          end subroutine
        end program
    """.replace("step", "istep")
    store = project.replayed(text, "--routine s --calls 2")
    assert series(store, "s_out", "v%x") == [[14, 23]]
    assert "started" not in project.last.stderr


def test_submodules_and_their_variables(project):
    text = """
        module m
          real :: shared
          interface
            module subroutine s(x)
              real, intent(inout) :: x
            end subroutine
          end interface
        end module
        submodule (m) body
          integer :: calls = 0
        contains
          module procedure s
            calls = calls + 1
            x = x*shared + calls
          end procedure
        end submodule
        use m
        shared = 2; x = 1
        call s(x); call s(x); print *, x
        end
    """
    assert series(project.replayed(text, "--routine s --calls 2"), "s_in", "calls") == [1]


def test_an_unseen_callee_gets_all_that_it_could_reach(project):
    text = """
        module m
          type t
            real :: a, b
          end type
        contains
          subroutine s(v, w, action)
            type(t) :: v, w
            external action
            call action(v)
            w%a = 0
          end subroutine
        end module
        subroutine nothing(v)
          use m
          type(t) v
        end
        use m
        external nothing
        type(t) :: v = t(1, 2), w = t(3, 4)
        call s(v, w, nothing)
        end
    """
    assert sorted(project.capture(text, "--routine s").savepoints[0]) == ["v%a", "v%b", "w%a"]
    assert "the procedure that action stands for" in project.fortap("plan p.f90 --routine s").stdout
    assert "action was left out" in project.fortap("replay capture p.f90", status=2).stdout


@pytest.mark.gfortran
def test_cray_pointers_in_a_callee(project):
    text = """
        subroutine fill(a)
          implicit none
          real a(2), view(2), gain
          pointer (address, view)
          common /c/ address, gain
          address = loc(a)
          view = gain
          address = 0
        end
        subroutine s(a)
          real a(2)
          call fill(a)
        end
        real a(2)
        integer(8) address
        common /c/ address, gain
        gain = 3; a = 0
        call s(a); print *, a
        end
    """
    assert project.replayed(text, "--routine s", fflags="-fcray-pointer").savepoints[0]["gain"] == 3


@pytest.mark.gfortran
def test_each_thread_captures_its_own_threadprivate_copy(project):
    text = """
        module m
          integer :: mine
          !$omp threadprivate(mine)
        contains
          subroutine s(i, k)
            k = mine*i
          end subroutine
        end module
        use m
        integer k(8)
        !$omp parallel do num_threads(4)
        do i = 1, 8
          mine = 10 + i
          call s(i, k(i))
        end do
        print *, k
        end
    """
    store = project.replayed(text, "--routine s --calls all", fflags="-fopenmp")
    assert sorted(series(store, "s_in", "mine")) == list(range(11, 19))


def test_uses_that_are_easy_to_miss(project):
    text = """
        module m
          type domain
            integer :: id
          end type
          type(domain), target :: domains(2)
          integer :: length, width
        contains
          function get(i, n) result(found)
            type(domain), pointer :: found
            character(:), allocatable :: word
            character(20) :: line
            save
            namelist /group/ z
            line = '&group z=4 /'
            if (i == 1) read (line, nml=group)
            allocate (character(length) :: word)
            word(:) = ''
            n = len(word) + size([character(width) :: 'a']) - int(-z)
            deallocate (word)
            found => domains(i)
          end function
        end module
        use m
        type(domain), pointer :: p
        domains%id = [7, 8]; length = 10; width = 100
        p => get(1, n); p => get(2, n)
        end
    """
    after = project.replayed(text, "--routine get --calls 2").savepoint("get_out")
    assert (after["found%id"], after["n"]) == (8, 15) and after["width"] == 100


@pytest.mark.gfortran
def test_a_callee_may_run_on_through_common(project):
    text = """
        subroutine s(y)
          common /c/ before, a, b, c, big(1)
          y = total(a)
        end
        function total(x)
          real x(*)
          total = sum(x(:3))
        end
        common /c/ v(5)
        v = [1, 2, 3, 4, 5]
        call s(y)
        end
    """
    assert sorted(project.replayed(text, "--routine s", fflags="-std=legacy -w").savepoints[0]) == [
        "a",
        "b",
        "big",
        "c",
        "y",
    ]
    assert "past its declared size" in project.fortap("plan p.f90 --routine s").stdout


@pytest.mark.gfortran
def test_other_threads_copies_are_named_as_missing(project):
    text = """
        module m
          integer :: mine = 0
          !$omp threadprivate(mine)
        contains
          subroutine s(k)
            k = 0
            !$omp parallel num_threads(2) reduction(+:k)
            k = k + mine
            !$omp end parallel
          end subroutine
        end module
        use m
        !$omp parallel num_threads(2)
        mine = 3
        !$omp end parallel
        call s(k)
        end
    """
    project.capture(text, "--routine s", fflags="-fopenmp")
    assert "threadprivate" in project.last.stderr
    assert "threadprivate" in project.fortap("replay capture p.f90", status=2).stdout
