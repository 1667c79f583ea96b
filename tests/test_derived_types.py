"""Derived types: what is captured, and that a replay gets the same from it."""

import numpy as np
import pytest
from conftest import GNU

NESTED = """
    module grids
      implicit none
      private
      public :: grid, state, setup, step
      type vector
        real :: x(3)
        integer :: tag = 7
      end type
      type grid
        real, allocatable :: area(:)
        type(vector), allocatable :: normal(:, :)
        real, allocatable :: unused(:)
        real, private :: secret
      end type
      type state
        real(8), pointer :: vn(:, :) => null()
        character(:), allocatable :: label
      end type
    contains
      subroutine setup(g, prog)
        type(grid) :: g
        type(state) :: prog(2)
        integer :: i
        allocate (g%area(0:3), g%normal(-1:0, 2), g%unused(5))
        g%area = [1, 2, 3, 4]; g%unused = 0; g%secret = 0.5
        do i = 1, 3
          g%normal%x(i) = reshape([1, 2, 3, 4]*10**i, [2, 2])
        end do
        allocate (prog(2)%vn(2, -1:1)); prog(2)%vn = 1
        prog(1)%label = 'old'; prog(2)%label = 'newer'
      end subroutine
      subroutine step(g, prog)
        type(grid), intent(in) :: g
        type(state), intent(inout) :: prog(:)
        call scale(prog(2), g%area(1)*g%secret + g%normal(0, 2)%x(2))
      end subroutine
      subroutine scale(s, factor)
        type(state) :: s
        real :: factor
        s%vn = s%vn*factor
        s%label = s%label//'!'
      end subroutine
    end module
    program main
      use grids
      type(grid) :: g
      type(state) :: prog(2)
      call setup(g, prog)
      call step(g, prog)
      print *, prog(2)%vn
    end program
"""


def test_nested_components_arrays_and_private_ones(project):
    before, after = project.replayed(NESTED, "--routine step").savepoints
    assert before["g%area"].tolist() == [1, 2, 3, 4] and before.bounds("g%area") == ((0, 3),)
    assert before["g%normal%x"].shape == (3, 2, 2) and before["g%normal%x"][1, 1, 1] == 400
    assert before.bounds("g%normal%x") == ((1, 3), (-1, 0), (1, 2))
    assert before.bounds("g%normal") == ((-1, 0), (1, 2))
    assert before["g%secret"] == 0.5
    assert "g%unused" not in before and "g%normal%tag" not in before
    assert before.missing["prog(1)%vn"] == "unassociated"
    assert (after["prog(2)%vn"] == 401).all() and after["prog(2)%label"] == "newer!"
    assert "g%area" not in after
    with pytest.raises(KeyError, match="such as g%"):
        before["g"]


def test_widening_and_narrowing(project):
    assert "g%unused" in project.replayed(NESTED, "--routine step --all-components").savepoints[0]
    before = project.replayed(NESTED, "--routine step --include g%normal%t*").savepoints[0]
    assert (before["g%normal%tag"] == 7).all() and "g%unused" not in before
    before = project.capture(NESTED, "--routine step --exclude g%area").savepoints[0]
    assert before.missing["g%area"] == "excluded"
    assert "g%area (excluded)" in project.fortap("replay capture p.f90", status=2).stdout
    assert "matches nothing" in project.error("plan p.f90 --routine step --include g%aera")


def test_the_plan_says_why(project):
    project.write("p.f90", NESTED)
    (routine,) = project.json("plan p.f90 --routine step")["routines"]
    fields = {field["name"]: field for field in routine["savepoints"][0]["fields"]}
    assert set(fields) == {"g%area", "g%secret", "g%normal%x", "prog%vn", "prog%label"}
    assert "p.f90:40" in fields["prog%vn"]["why"]
    assert routine["callees"] == ["grids::scale"]


def test_dynamic_types_and_bound_procedures(project):
    text = """
        module shapes
          implicit none
          type, abstract :: shape
            real :: scale = 2
          contains
            procedure(measure), deferred :: area
          end type
          abstract interface
            real function measure(self)
              import
              class(shape), intent(in) :: self
            end function
          end interface
          type holder
            class(shape), allocatable :: item
            class(shape), pointer :: favourite => null()
          end type
        end module
        module kinds_of_shape
          use shapes
          implicit none
          real :: pi = 3
          type, extends(shape) :: circle
            real :: radius
          contains
            procedure :: area => circle_area
          end type
          type, extends(circle) :: rings
            real, allocatable :: holes(:)
          contains
            procedure :: area => rings_area
          end type
        contains
          real function circle_area(self)
            class(circle), intent(in) :: self
            circle_area = pi*self%radius**2*self%scale
          end function
          real function rings_area(self)
            class(rings), intent(in) :: self
            rings_area = self%circle%area() - sum(self%holes)
          end function
        end module
        module totals
          use shapes
        contains
          real function total(list, one, many)
            type(holder), intent(in) :: list(:)
            class(shape), intent(in) :: one, many(:)
            total = one%area() + many(2)%area() + list(1)%favourite%area()
            do i = 1, size(list)
              total = total + list(i)%item%area()
            end do
          end function
        end module
        program main
          use totals
          use kinds_of_shape
          type(holder), target :: list(2)
          pi = 3.25
          allocate (list(1)%item, source=circle(1, 2))
          allocate (list(2)%item, source=rings(3, 4, [1., 2.]))
          list(1)%favourite => list(2)%item
          x = total(list, circle(5, 6), [circle(1, 1), circle(2, 7)])
          print *, x
        end program
    """
    before = project.replayed(text, "--routine total").savepoints[0]
    assert before.type_name("list(2)%item") == "kinds_of_shape::rings"
    assert before["list(2)%item%holes"].tolist() == [1, 2] and before["list(1)%item%scale"] == 1
    assert before["list(1)%favourite%radius"] == 4
    assert before["many%radius"].tolist() == [1, 7] and before["pi"] == 3.25


def test_unlimited_polymorphism(project):
    text = """
        module m
          type box
            integer :: n
          end type
        contains
          subroutine s(anything, k)
            class(*), intent(in) :: anything
            select type (anything)
            type is (box)
              k = anything%n
            type is (integer)
              k = -anything
            type is (real(8))
              k = int(anything)
            type is (character(*))
              k = len(anything)
            end select
          end subroutine
        end module
        use m
        call s(box(4), k); print *, k
        call s(5, k); print *, k
        call s(6.5d0, k); print *, k
        call s('seven', k); print *, k
        end
    """
    first, *others = project.replayed(text, "--routine s --calls all").select("s_in")
    assert first["anything%n"] == 4
    assert [other["anything"] for other in others] == [5, 6.5, "seven"]


def test_aliases_and_overlapping_sections(project):
    text = """
        module m
          type views
            real, pointer :: whole(:, :), row(:), back(:), element, left(:), right(:), global(:)
          end type
          real, target :: table(6)
        contains
          subroutine s(v, column, result)
            type(views), intent(in) :: v
            real, target :: column(:)
            real, intent(out) :: result(3)
            v%row = v%row + 100
            v%back = v%back*[1, 2, 3]
            v%element = -v%element
            v%left = v%left + 1
            v%right = v%right*2
            v%global = 0
            column = column + 0.5
            result = [sum(v%whole), sum(v%left), sum(table)]
          end subroutine
        end module
        use m
        type(views) :: v
        real, target :: a(4, 3), line(20)
        real :: result(3)
        a = reshape([(i, i=1, 12)], [4, 3]); line = [(i, i=1, 20)]; table = 1
        v%whole => a; v%row => a(2, :); v%back => a(4:2:-1, 2); v%element => a(2, 2)
        v%left => line(3:11:2); v%right(0:) => line(7:12); v%global => table(2:6:3)
        call s(v, a(:, 3), result)
        print *, result
        end
    """
    before, after = project.replayed(text, "--routine s").savepoints
    assert before["v%back"].tolist() == [8, 7, 6] and before.bounds("v%right") == ((0, 5),)
    assert after["v%whole"][1, 1] == -318, "the targets of an intent(in) argument are outputs too"
    assert after["table"].tolist() == [1, 0, 1, 1, 0, 1]


def test_pointers_onto_components_and_strings(project):
    text = """
        module m
          type point
            real(8) :: x, y
            character(3) :: name
          end type
          type(point), target :: points(3)
          real(8), pointer :: ys(:)
          character(:), pointer :: word
          character(:), allocatable :: words(:)
        contains
          subroutine s()
            ys = ys*2
            points%x = points%y + len(word)
            words = [words, points(2)%name]
          end subroutine
        end module
        use m
        points = [point(1, 2, 'a'), point(3, 4, 'bcd'), point(5, 6, 'e')]
        ys => points%y; allocate (word, source='four'); words = ['xyz']
        call s()
        print *, points%x
        end
    """
    before, after = project.replayed(text, "--routine s").savepoints
    assert before["ys"].tolist() == [2, 4, 6] and before["word"] == "four"
    assert after["points%x"].tolist() == [8, 12, 16] and after["words"].tolist() == [b"xyz", b"bcd"]


def test_cycles_and_long_lists(project):
    text = """
        module m
          type node
            integer :: value
            type(node), pointer :: next => null(), previous => null()
          end type
        contains
          subroutine s(head, n)
            type(node), pointer :: head, p
            p => head
            do i = 1, n
              p%next%value = p%next%value + mod(p%value + p%previous%value, 7)
              p => p%next
            end do
            head => p
          end subroutine
        end module
        use m
        type(node), pointer :: head, p
        allocate (head); head%value = 0; p => head
        do i = 1, 2999
          allocate (p%next); p%next%previous => p; p => p%next; p%value = i
        end do
        p%next => head; head%previous => p
        call s(head, 7000)
        print *, head%value
        end
    """
    before = project.replayed(text, "--routine s", fflags="-fcheck=all" * GNU).savepoints[0]
    assert len([name for name in before if name.endswith("%value")]) < 3010
    assert before["head" + "%next" * 100 + "%value"] == 100
    assert before["head%next%previous%previous%value"] == 2999


def test_an_element_that_leads_back_to_its_array(project):
    text = """
        module m
          type cell
            real :: mass
            real, allocatable :: load(:)
            type(mesh), pointer :: mesh
          end type
          type mesh
            type(cell), pointer :: cells(:)
          end type
        contains
          subroutine s(c, total)
            type(cell), target :: c
            c%mass = c%mass + 10
            c%load = [c%load, 1.]
            total = sum(c%mesh%cells%mass) + sum(c%mesh%cells(2)%load)
          end subroutine
        end module
        use m
        type(mesh), target :: grid
        allocate (grid%cells(3))
        do i = 1, 3
          grid%cells(i) = cell(i, [real(i)], grid)
        end do
        call s(grid%cells(2), total)
        print *, total
        end
    """
    store = project.replayed(text, "--routine s", fflags="-fcheck=all -std=f2008" * GNU)
    assert store.savepoint("s_out")["total"] == 19


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_wild_pointers_never_crash_the_program(project, level):
    text = """
        module m
          use iso_c_binding
          type base
            integer :: k
          end type
          type state
            real, pointer :: a(:, :), b
            real, pointer, contiguous :: c(:)
            type(state), pointer :: next, many(:)
            class(base), pointer :: any, all(:)
            real :: good
          end type
        contains
          subroutine s(x)
            type(state) :: x
            x%good = x%good + 1
          end subroutine
        end module
        use m
        type(state), pointer :: x
        integer(8), target :: junk(200)
        integer(8) :: seed = 1
        call c_f_pointer(c_loc(junk), x)
        do i = 1, 60
          do j = 1, 200
            seed = mod(seed*48271, 2147483647_8)
            junk(j) = merge(seed*seed, mod(seed, 9_8), mod(seed, 3_8) > 0)
            if (mod(seed, 11_8) == 0) junk(j) = transfer(c_loc(junk(1 + mod(seed, 100_8))), seed)
          end do
          x%good = i
          call s(x)
        end do
        print *, x%good
        end
    """
    store = project.capture(text, "--routine s --calls all --all-components", fflags=level)
    assert [end["x%good"] for end in store.select("s_out")] == list(range(2, 62))
    assert any("unreadable" in start.missing.values() for start in store.select("s_in"))


def test_a_large_array_of_small_structures_is_dense(project):
    text = """
        module m
          type particle
            real(8) :: position(3), mass
            logical(1) :: alive
          end type
        contains
          subroutine s(p)
            type(particle) :: p(:)
            where (p%alive) p%mass = p%mass + p%position(2)
          end subroutine
        end module
        use m
        type(particle), allocatable :: p(:)
        allocate (p(200000))
        do i = 1, size(p)
          p(i) = particle([1, i, 3], 1, mod(i, 4) == 1)
        end do
        call s(p(::2))
        end
    """
    after = project.replayed(text, "--routine s").savepoint("s_out")
    assert sorted(after) == ["p%alive", "p%mass", "p%position"]
    assert np.array_equal(after["p%mass"][::2], np.arange(2, 200002, 4))


def test_results_optionals_and_outputs_of_derived_type(project):
    text = """
        module m
          type pair
            real :: a, never_set
            real, allocatable :: list(:)
            real, pointer :: loose(:)
          end type
        contains
          function make(x, extra, out) result(p)
            type(pair), optional, intent(in) :: extra
            type(pair), allocatable, intent(out) :: out(:)
            type(pair) :: p
            p%a = x
            if (present(extra)) p%a = p%a + extra%a
            allocate (p%list(40), out(2))
            p%list(:3) = x
            out%a = 1
            nullify (p%loose)
          end function
        end module
        use m
        type(pair) :: p, q
        type(pair), allocatable :: out(:)
        p = make(1., out=out)
        q = make(2., p, out)
        print *, q%a
        end
    """
    store = project.replayed(text, "--routine make --calls all")
    assert [end["p%a"] for end in store.select("make_out")] == [1, 3]
    assert store.savepoints[0].missing["extra"] == "absent"


def test_what_cannot_be_captured_is_named(project):
    text = """
        module m
          use iso_c_binding
          type t
            type(c_ptr) :: handle
            procedure(), pointer, nopass :: hook => null()
            real :: x
          end type
        contains
          subroutine s(v)
            type(t) :: v
            if (associated(v%hook)) call v%hook(v%handle)
            if (v%x < 0) write (10) v%x
            v%x = 2
          end subroutine
        end module
        use m
        type(t) :: v
        v%x = 1
        call s(v)
        end
    """
    before = project.capture(text, "--routine s").savepoints[0]
    assert "v%handle: was left out" in project.fortap("replay capture p.f90", status=2).stdout
    project.fortap("replay capture p.f90 --ignore v%handle")
    assert before.missing == {"v%handle": "a C pointer", "v%hook": "unassociated"}
    plan = project.fortap("plan p.f90 --routine s").stdout
    assert "left out: a C pointer" in plan and "open units" in plan and "v%hook stands for" in plan


def test_a_wild_polymorphic_pointer_in_an_array_of_objects_does_not_hang(project):
    text = """
        module m
          type, abstract :: shape
          end type
          type, extends(shape) :: box
            integer :: n
          end type
          type slot
            class(shape), pointer :: p
          end type
          type grid
            type(slot) :: slots(3)
          end type
          type(grid), allocatable :: grids(:)
        contains
          subroutine s(k)
            k = size(grids)
          end subroutine
        end module
        use m
        use iso_c_binding
        type(grid), target :: junk
        integer(8), pointer :: words(:)
        call c_f_pointer(c_loc(junk), words, [storage_size(junk)/64])
        words = 24
        allocate (grids(1), source=junk)
        call s(k)
        end
    """
    assert project.capture(text, "--routine s --all-components").savepoint("s_out")["k"] == 1
