"""A capture says which data its routine may assign."""

from fortap.store.writes import may_write

PROGRAM = """
module m
  type inner
    real :: assigned(2) = 1, read_only(2) = 1, by_pointer(2) = 1, by_getter(2) = 1, by_callee = 1
  end type
  type outer
    type(inner) :: part, replaced
  end type
  integer :: counter = 0, limit = 2, printed = 0, status = 0
  character(8) :: line = ''
contains
  subroutine get(source, view)
    real, target :: source(:)
    real, pointer :: view(:)
    view => source
  end subroutine
  subroutine copy(from, to)
    to = from
  end subroutine
  subroutine f(o, n, by_keyword, passed, aliased, renamed)
    type(outer), target :: o
    real, pointer :: p(:), q(:), r(:)
    do counter = 1, limit
      o%part%assigned(n) = o%part%read_only(1)
    end do
    p => o%part%by_pointer
    p = 2
    call get(o%part%by_getter, q)
    q = 3
    r => o%part%read_only
    call copy(r(1), o%part%by_callee)
    call copy(to=by_keyword, from=passed)
    o%replaced = inner()
    write (line, '(i3)', iostat=status) printed
    associate (a => aliased, b => renamed)
      b = a
    end associate
  end subroutine
end module
program p
  use m
  type(outer), target :: o
  real :: x(4) = 1
  call f(o, 1, x(1), x(2), x(3), x(4))
end program
"""


def test_assignments_are_followed_through_dummies_and_pointers(project):
    site = project.capture(PROGRAM, "--routine f").savepoint("f_in").site
    assert set(site["writes"].split(",")) == {
        *("assigned", "by_pointer", "by_getter", "by_callee", "replaced"),
        *("counter", "line", "status", "by_keyword", "renamed"),
    }
    assert may_write(site, "o%replaced%read_only")
    assert not may_write(site, "o%part%read_only")
    assert not may_write(site, "m::limit")
