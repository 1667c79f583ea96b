"""Whatever a pointer that was never set holds, the program goes on and its savepoint can be read."""

import numpy as np
from trials import SCALE, command, trials

# Each record of the file is the memory of one object, in which 77 stands for a real address.
PROGRAM = """
module m
  type point
    real :: x
    real, pointer :: w(:)
  end type
  type state
    real(8), pointer :: cube(:, :, :)
    integer, pointer :: line(:)
    character(:), pointer :: word, words(:, :)
    character(:, 4), pointer :: wide(:)
    type(point), pointer :: points(:, :)
    class(point), pointer :: some(:)
    class(*), pointer :: any
    integer(8) :: count
  end type
contains
  subroutine f(s, wanted)
    type(state), intent(inout) :: s
    logical, intent(in) :: wanted
    if (wanted) print *, s%cube, s%line, s%word, s%words, s%wide, s%points(1, 1)%x, s%points(1, 1)%w
    if (wanted) print *, s%some(1)%x, associated(s%any)
    s%count = s%count + 1
  end subroutine
end module
program p
  use, intrinsic :: iso_c_binding
  use m
  integer(8), target :: leftovers(128), memory(4096) = 0
  type(state), pointer :: s
  call c_f_pointer(c_loc(leftovers), s)
  open (10, file='garbage', access='stream')
  do k = 1, huge(k)
    read (10, iostat=io) leftovers
    if (io /= 0) exit
    where (leftovers == 77) leftovers = transfer(c_loc(memory(2048)), 0_8)
    s%count = k
    call f(s, .false.)
    print *, s%count
  end do
end program
"""
ADDRESS = 77
SMALL = [0, 0, 1, 1, 1, 2, 3, 4, 8, -1, -2, ADDRESS, ADDRESS, ADDRESS]
LARGE = [
    6 * 10**8,
    4 * 10**13,
    2**31 - 1,
    2**31,
    2**32,
    2**55,
    2**62,
    2**63 - 1,
    -(2**63),
    -(2**40),
]


def garbage(choose):
    """Mostly small numbers, or the description would seldom get past the first check."""
    share = choose.choice([0.1, 0.3, 0.6])
    return [choose.choice(LARGE if choose.random() < share else SMALL) for _ in range(128)]


def test_any_leftovers_in_a_pointer_can_be_read_and_replayed(project):
    objects = [garbage(choose) for choose in trials(400)]
    project.write("garbage", np.array(objects, np.int64).tobytes())
    store = project.capture(PROGRAM, "--routine f --calls all")
    assert [point["s%count"] for point in store.select("f_out")] == [*range(2, len(objects) + 2)]
    values = [point[name] for point in store.savepoints for name in point]
    assert any(np.size(value) == 0 for value in values) and not store.problems
    for form in ("serialbox", "netcdf"):
        assert not command("convert", project.path / "capture", project.path / form, "--to", form)
    assert not command("ls", project.path / "capture")
    assert not command("diff", project.path / "capture", project.path / "capture")
    empty = [p for p in store.select("f_in") if any(0 in np.shape(p[name]) for name in p)]
    for point in empty[: 2 * SCALE]:
        report = project.fortap(f"replay capture p.f90 --call {point.meta['call']}", None).stdout
        assert "not compared" in report and "different" not in report


LABELLED = """
subroutine f(label, x)
  character(*) label
end
character(256) bytes
do i = 1, 256
  bytes(i:i) = char(i - 1)
end do
call f(bytes, transfer(-1, 0.))
call f('"},"pair":7,"fields":[', 1.)
call f(bytes(9:2), 2.)
end
"""


def test_metadata_may_hold_any_bytes(project):
    store = project.capture(LABELLED, "--routine f --calls all --meta label=label --meta x=x")
    labels = [p.meta["label"].encode("utf-8", "surrogateescape") for p in store.select("f_out")]
    assert labels == [bytes(range(256)), b'"},"pair":7,"fields":[', b""]
    assert np.isnan(store.savepoints[0].meta["x"])
    assert not command("diff", project.path / "capture", project.path / "capture")
