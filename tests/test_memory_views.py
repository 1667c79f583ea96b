"""DALIB_mem_info and fortap_locate."""

import pytest
from conftest import FC
from profiles import LINE, listings, profile


def shown(project, text, **options):
    profile(project, text, **options)
    return listings(project.last.stdout)


def test_a_region_sees_its_own_its_hosts_and_its_modules_arrays(project):
    found = shown(
        project,
        """
        module one
          real :: open(3), twice(2), renamed(-1:1)
          real, private :: secret(4)
          integer, parameter :: constant(2) = [1, 2]
        end module
        module two
          use one, only: open
          real(8) :: twice(5), unused(6)
        end module
        program main
          use one, other => renamed
          use two
          integer :: hosts(2, 0:3), hidden(9), size
          character(5) :: words(2)
          complex(8) :: c(7)
          common /shared/ c
          size = 1
          print *, 'main'
          call DALIB_mem_info()
          call inner(hosts, hosts(:, 1:3:2), 4)
        contains
          subroutine inner(a, section, n, extra)
            integer :: a(2, *), section(0:, :), n, hidden, automatic(n)
            real, optional :: extra(:)
            real, save :: kept(8)
            print *, 'inner'
            if (n > 0) call dalib_mem_info
            block
              real :: open(n + 1)
              print *, 'block'
        10    call dalib_mem_info()
            end block
          end subroutine
        end
        """,
    )
    modules = {"OPEN": "module 1:3", "OTHER": "module -1:1", "UNUSED": "module 1:6"}
    modules["C"] = "common 1:7"
    own = {"HOSTS": "local 1:2,0:3", "HIDDEN": "local 1:9", "WORDS": "local 1:2"}
    assert found["main"] == modules | own
    inner = {"A": "dummy 1:2,1:*", "SECTION": "dummy 0:1,1:2", "AUTOMATIC": "local 1:4"}
    inner |= {"KEPT": "local 1:8", "HOSTS": "global 1:2,0:3", "WORDS": "global 1:2"}
    assert found["inner"] == modules | inner
    assert found["block"] == modules | inner | {"OPEN": "local 1:5"}
    lines = {m[5]: m for m in LINE.finditer(project.last.stdout)}
    spans = {name: (int(m[4], 16) + 1 - int(m[3], 16), int(m[7])) for name, m in lines.items()}
    assert [spans[name] for name in ("C", "WORDS", "A", "SECTION")] == [
        (112, 16),
        (10, 5),
        (32, 4),
        (24, 4),
    ]


def test_views_follow_every_change_of_an_allocatable_or_pointer(project):
    found = shown(
        project,
        """
        module m
          type part
            real, allocatable :: u(:)
            real, pointer :: p(:), never_set(:, :)
          end type
          type, extends(part) :: whole
            type(part), allocatable :: parts(:)
          end type
        contains
          subroutine clear(x)
            type(whole), intent(out) :: x
            nullify (x%p)
          end subroutine
        end module
        use m
        type(whole) :: s
        real, allocatable, target :: a(:), b(:)
        real, pointer :: p(:) => null()
        allocate (a(2:9), s%parts(2))
        allocate (s%parts(2)%u(0:3))
        nullify (s%parts(1)%p, s%parts(2)%p)
        p => a(3:9:2)
        s%p(5:) => a
        s%u = [1, 2, 3]
        print *, 'made'
        call dalib_mem_info()
        call move_alloc(a, b)
        nullify (p)
        s%u = [s%u, 4.]
        deallocate (s%parts)
        print *, 'changed'
        call dalib_mem_info()
        p => b
        deallocate (b)
        call clear(s)
        print *, 'gone'
        call dalib_mem_info()
        end
        """,
    )
    assert found["made"] == {
        "A": "local 2:9",
        "P": "local 1:4",
        "S%P": "local 5:12",
        "S%U": "local 1:3",
        "S%PARTS": "local 1:2",
        "S%PARTS(2)%U": "local 0:3",
    }
    assert found["changed"] == {"B": "local 2:9", "S%P": "local 5:12", "S%U": "local 1:4"}
    assert found["gone"] == {}


def test_fixed_form_with_entry_and_recursion(project):
    found = shown(
        project,
        """
        |      PROGRAM OLD
        |      DIMENSION X(10), Y(4)
        |      EQUIVALENCE (X(3), Y(1))
        |      CALL FIRST(X, 2)
        |      CALL OTHER(Y)
        |   20 END
        |      RECURSIVE SUBROUTINE FIRST(A, N)
        |      DIMENSION A(10), B(4), W(3)
        |      COMMON IWORK(5)
        |      IF (N .GT. 0) CALL FIRST(A, N - 1)
        |      IF (N .GT. 0) RETURN
        |      ENTRY OTHER(B)
        |      PRINT *, 'inside'
        |      CALL DALIB_
        |     &  MEM_INFO
        |      END
        """,
        name="p.f",
    )
    assert found == {"inside": {"W": "local 1:3", "IWORK": "common 1:5"}}


def test_addresses_lead_to_names_and_indexes(project):
    project.write(
        "p.f90",
        """
        module m
          use fortap_memory, only: fortap_place, find => fortap_locate
          use iso_c_binding
          type cell
            real :: mass, corner(2, 3)
            real(8), allocatable :: v(:)
          end type
          type(fortap_place) :: at
        contains
          subroutine show()
            print '(l1, 1x, a, *(1x, i0))', at%found, at%name, at%index
            print '(a, *(1x, i0))', at%owner, at%owner_index
          end subroutine
          subroutine within(section, gap)
            real, target :: section(0:, :)
            type(c_ptr) :: gap
            call find(c_loc(section(1, 2)), at); call show()
            call find(gap, at); call show()
          end subroutine
        end module
        use m
        real, target :: grid(-2:7, 4), scalar
        type(cell), allocatable, target :: cells(:)
        call within(grid(7:-2:-3, 1:4:2), c_loc(grid(5, 1)))
        allocate (cells(100000))
        do i = 1, size(cells)
          allocate (cells(i)%v(2:4))
        end do
        do i = 1, size(cells)
          call find(c_loc(cells(i)%v(3)), at)
          if (at%owner_index(1) /= 3) error stop
        end do
        call show()
        call find(c_loc(cells(7)%corner(2, 3)), at); call show()
        call find(c_loc(scalar), at); call show()
        end
        """,
    )
    assert project.fortap("run p.f90 --memory").stdout.split("\n") == [
        *("T section 1 2", "grid 4 3", "T grid 5 1", "grid 5 1"),
        *("T cells(100000)%v 3", "cells(100000)%v 3"),
        *("T cells(7)%corner 2 3", "cells(7)%corner 2 3", "F ", "", ""),
    ]


def test_plain_and_instrumented_files_link_together(project):
    project.write(
        "plain.f90",
        """
        module plain
        contains
          subroutine drop(a)
            real, allocatable, intent(out) :: a(:)
            print *, 'from a plain file'
            call dalib_mem_info()
          end subroutine
        end module
        """,
    )
    project.sh(f"{FC} -c plain.f90")
    project.build(
        """
        use plain
        real, allocatable :: a(:), b(:)
        real :: c(3)
        allocate (a(5), b(6))
        call drop(a)
        end
        """,
        "--memory",
        fflags="plain.o",
    )
    found = listings(project.sh("./program").stdout)["from a plain file"]
    assert found == {"B": "global 1:6", "C": "global 1:3"}


@pytest.mark.gfortran
def test_each_thread_sees_its_own_copies(project):
    found = shown(
        project,
        """
        module m
          real :: own(4)
          !$omp threadprivate(own)
        end module
        use m
        use omp_lib
        real :: shared(2), private(3)
        !$omp parallel default(none) private(private) num_threads(2)
        !$omp critical
        print *, 'thread'
        call dalib_mem_info()
        !$omp end critical
        !$omp end parallel
        end
        """,
        fflags="-fopenmp",
    )
    assert found["thread"] == {"OWN": "module 1:4", "SHARED": "local 1:2", "PRIVATE": "local 1:3"}
    places = {(match[5], match[3]) for match in LINE.finditer(project.last.stdout)}
    assert sorted(name for name, _ in places) == ["OWN", "OWN", "PRIVATE", "PRIVATE", "SHARED"]
