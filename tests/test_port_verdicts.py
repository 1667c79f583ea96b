"""A port passes only if it sets what the Fortran set, from what the Fortran could read."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import ROOT, Project

from fortap import FortapError, testing
from fortap.testing import CannotTell, Mismatch

pytestmark = pytest.mark.surveyed

# Most routines are called twice, so that the second call finds its results in place.
PROGRAM = """
module m
  type state
    real(8) :: u(2) = 1, time = 0, dt = 0.5
    real(8), allocatable :: work(:)
  end type
  type summary
    real(8) :: top
    integer :: places(2)
  end type
  real(8) :: gain = 3, total = 0
  real(8), target :: level(2) = 1
  real(8), pointer :: view(:)
contains
  subroutine every_type(x, r, z, n, flags, word, words, s, extra)
    real(8), intent(in) :: x(2)
    real(8), intent(out) :: r(2)
    complex(8), intent(out) :: z
    integer(1), intent(out) :: n(2)
    logical, intent(out) :: flags(2)
    character(4), intent(out) :: word, words(2)
    type(summary), intent(out) :: s
    real(8), intent(out), optional :: extra
    r = 0; z = (1, 2); n = [-85_1, -86_1]; flags = x > 1; word = 'ok'; words = ['a', 'b']
    s%top = maxval(x); s%places = 0
    if (present(extra)) extra = 1
  end subroutine
  subroutine interior(x, y)
    real(8), intent(in) :: x(4)
    real(8), intent(out) :: y(4)
    y(2:3) = gain*x(2:3)
  end subroutine
  subroutine legacy(x, y, z)
    real(8) :: x(4), y(4), z(4)
    y = gain*x
    z = 0
    total = total + 1
  end subroutine
  subroutine again(x, y)
    real(8) :: x(4), y(4)
    y = 2*x
  end subroutine
  subroutine step(s)
    type(state), intent(inout) :: s
    s%u = s%u + s%dt; s%time = s%time + s%dt
    if (allocated(s%work)) then
      deallocate (s%work)
    else
      s%work = s%u
    end if
  end subroutine
  subroutine raise()
    level = level + 1
    total = view(1)
  end subroutine
  function doubled(x)
    real(8), intent(in) :: x(4)
    real(8) :: doubled(4)
    doubled = 2*x
  end function
  subroutine padded(x, y)
    real(8), intent(in) :: x(4)
    real(8), allocatable, intent(out) :: y(:)
    allocate (y(0:5))
    y(1:4) = x
  end subroutine
  subroutine misdeclared(y)
    real(8), intent(out) :: y(4)
    y = y + 1
  end subroutine
  subroutine blend(beta, y, z)
    real(8) :: beta, y(4), z(4)
    y = beta*y + 1
    z(1) = 5; z(2:) = z(2:) + 1
  end subroutine
  subroutine unsized(x, y, n)
    real(8) :: x(*), y(*)
    integer, intent(out) :: n
    y(1) = x(1); n = 1
  end subroutine
  subroutine short(y)
    real(8) :: y(1)
    do i = 1, int(gain)
      y(i) = y(i) + 1
    end do
  end subroutine
end module
use m
real(8) :: x(4) = [1, 2, 3, 4], r(2) = 0, y(4) = 7, a(4) = 0, b(4) = 0, c(4) = 0, d(4) = 0, e(4) = 0
complex(8) :: z = 0
integer(1) :: n(2) = 0
logical :: flags(2) = .false.
character(4) :: word = '', words(2) = ''
type(summary) :: s = summary(0, 0)
type(state) :: now
real(8), allocatable :: wide(:)
view => level
do i = 1, 2
  call every_type(x, r, z, n, flags, word, words, s)
  call interior(x, y)
  call legacy(x, a, b)
  call again(x, c)
  call step(now)
  call raise()
  e = doubled(x)
  !$DSL START STENCIL(name=twice; x=x(:); d=d(:); horizontal_lower=2; horizontal_upper=3)
  d(2:3) = 2*x(2:3)
  !$DSL END STENCIL(name=twice)
end do
call unsized(x, e, k)
call short(e)
call padded(x, wide)
call misdeclared(e)
call blend(0d0, a, b)
end
"""


@pytest.fixture(scope="module")
def surveyed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("surveyed"))
    project.write("p.f90", PROGRAM)
    project.fortap("run p.f90 --routine '*' --stencils --calls all")
    return project.path / "capture"


@pytest.fixture(scope="module")
def plain(surveyed, tmp_path_factory):
    """The same capture, with nothing to say what each call sets."""
    copy = tmp_path_factory.mktemp("plain") / "capture"
    return shutil.copytree(surveyed, copy, ignore=shutil.ignore_patterns("*.survey"))


def second(capture, name):
    return testing.calls(capture, name, call=2)[0]


def every_type(x):
    return {
        "r": np.zeros(2),
        "z": 1 + 2j,
        "n": [-85, -86],
        "flags": x > 1,
        "word": "ok",
        "words": ["a", "b"],
        "s%top": x.max(),
        "s%places": np.zeros(2, int),
    }


OUTPUTS = list(every_type(np.zeros(2)))


def without(name):
    return lambda x: {key: value for key, value in every_type(x).items() if key != name}


def test_outputs_of_every_type_pass_by_name_in_order_and_as_objects(plain, surveyed):
    def with_object(x, extra):
        *first, top, places = every_type(x).values()
        return *first, SimpleNamespace(top=top, places=places), extra

    for port in (every_type, lambda x: tuple(every_type(x).values()), with_object):
        assert testing.check(plain, "every_type", port) == 2
        assert testing.check(surveyed, "every_type", port) == 2


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_that_held_its_result_on_entry_must_still_be_set(plain, surveyed, name):
    with pytest.raises(Mismatch, match=rf"\n  {name}: "):
        second(surveyed, "every_type").check(without(name))
    with pytest.raises(CannotTell, match=rf"(?s)\n  {name}: .*fortap replay"):
        second(plain, "every_type").check(without(name))


def test_a_port_cannot_read_an_output(plain):
    def accumulate(x, y, gain):
        y[1:3] += gain * x[1:3] - 7

    with pytest.raises(Mismatch, match="leaves 2 unset, or reads"):
        testing.check(plain, "interior", accumulate)
    assert np.isnan(second(plain, "interior").inputs()["y"]).all()
    with pytest.raises(Mismatch, match="doubled: 4 of 4"):
        testing.check(plain, "doubled", lambda x: None)
    testing.check(plain, "doubled", lambda x: 2 * x)


def interior(x, y, gain):
    y[1:3] = gain * x[1:3]


def interior_returned(x, gain):
    return gain * x * [0, 1, 1, 0]


def test_a_halo_that_may_be_unset_is_no_pass_and_no_failure(plain):
    first = testing.calls(plain, "interior")[0]
    for port in (interior, interior_returned):
        with pytest.raises(CannotTell, match=r"unset=\['y'\]"):
            first.check(port)
        first.check(port, unset=["y"])
    with pytest.raises(Mismatch, match=r"y\(3\)"):
        first.check(lambda x, y, gain: y.put(1, gain * x[1]), unset=["y"])
    with pytest.raises(Mismatch):
        first.check(lambda x, y, gain: np.copyto(y, gain * x))


def test_a_survey_tells_the_halo_from_what_is_set_again(surveyed):
    def filling(x, y, gain):
        y[:] = 7  # what the halo happens to hold
        interior(x, y, gain)

    for port in (interior, interior_returned):
        testing.check(surveyed, "interior", port)
    with pytest.raises(Mismatch, match=r"1 of 2 differ; worst y\(3\)"):
        second(surveyed, "interior").check(lambda x, y, gain: y.put(1, gain * x[1]), unset=["y"])
    with pytest.raises(Mismatch, match="outside the domain"):
        testing.check(surveyed, "interior", filling)


def test_a_survey_finds_the_pure_outputs_among_arguments_with_no_intent(plain, surveyed):
    def no_zeroing(x, z, gain, total):
        return gain * x, z, total + 1

    testing.check(surveyed, "legacy", legacy)
    with pytest.raises(Mismatch, match="z: 4 of 4"):  # it held zeros
        testing.check(surveyed, "legacy", no_zeroing)
    with pytest.raises(CannotTell, match="leaves z unchanged"):
        testing.check(plain, "legacy", no_zeroing)
    with pytest.raises(Mismatch, match="y: 4 of 4"):
        second(surveyed, "again").check(lambda: None)


def test_new_memory_and_entry_values_count_only_as_the_fortran_used_them(plain, surveyed):
    def padded(x):
        return np.array([-5, *x, -5])

    testing.check(surveyed, "padded", padded)
    with pytest.raises(CannotTell):
        testing.check(plain, "padded", padded)
    with pytest.raises(Mismatch, match="4 of 4"):
        testing.check(surveyed, "padded", lambda x: padded(-x))
    testing.check(surveyed, "misdeclared", lambda y: y + 1)
    with pytest.raises(CannotTell, match="inputs do not determine"):
        testing.check(surveyed, "misdeclared", lambda: None)


def test_what_the_fortran_reads_to_no_effect_the_port_may_read_too(surveyed):
    def blend(beta, y, z, step=1):
        return beta * y + 1, np.array([5, *z[1:] + step])

    testing.check(surveyed, "blend", blend)
    with pytest.raises(Mismatch, match="z: 3 of 4"):
        testing.check(surveyed, "blend", blend, step=0)


def test_an_input_must_stay_as_it_is_whatever_the_tolerance(plain):
    def in_place(x):
        x *= 1 + 1e-9
        return 2 * x

    def hiding_it(x):
        kept = x.copy()
        x *= 2
        return {"doubled": x, "x": kept}

    for port in (in_place, hiding_it, lambda x: {"doubled": 2 * x, "x": -x}):
        with pytest.raises(Mismatch, match=r"x: 4 of 4.*\n.*changes an input"):
            testing.check(plain, "doubled", port, rtol=1e-6)
    with pytest.raises(Mismatch, match="changes an input"):
        testing.check(plain, "doubled", in_place, rtol=1e-6, x=np.arange(1.0, 5))


def legacy(x, gain, total):
    return gain * x, 0 * x, total + 1


def test_what_is_only_read_is_no_output(plain):
    testing.check(plain, "legacy", legacy)
    with pytest.raises(FortapError, match="the outputs are y, z, total"):
        testing.check(plain, "legacy", lambda x: (x,) * 9)


def step(s):
    s.u += s.dt
    s.time += s.dt
    s.work = s.u if s.work is None else None


def test_components_are_read_back_with_their_allocation(plain):
    testing.check(plain, "step", step)
    testing.check(plain, "step", lambda s: step(s) or s)
    for change, message in [
        ({"dt": -1}, "s%dt: 0.5 against -1"),
        ({"work": None}, "s%work: data against None"),
        ({"work": np.full(2, 1.5)}, "s%work: unallocated against data"),
    ]:
        with pytest.raises(Mismatch, match=message):
            testing.check(plain, "step", lambda s, new=change: step(s) or vars(s).update(new))
    with pytest.raises(FortapError, match="sets s%tmie"):
        testing.check(plain, "step", lambda s: setattr(s, "tmie", 1))


def test_two_names_for_one_array_stay_one(plain):
    def in_place(level, view):
        level += 1
        return {"total": view[0]}

    testing.check(plain, "raise", in_place)
    testing.check(plain, "raise", lambda level: {"level": level + 1, "total": level[0] + 1})


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("again", lambda x, y: np.copyto(y, 2 * x)),
        ("twice", lambda x, d: d.put([1, 2], 2 * x[1:3])),
    ],
)
def test_a_call_that_changes_nothing_does_not_pass_a_port_that_does_nothing(plain, name, right):
    second(plain, name).check(right)
    with pytest.raises(CannotTell, match="writes nothing"):
        second(plain, name).check(lambda x: None)
    with pytest.raises(Mismatch):
        testing.check(plain, name, lambda x: None)


def test_an_output_that_was_left_out_or_cut_short_is_an_error(plain):
    with pytest.raises(CannotTell, match=r"of this call: y was left out [^;]*\n"):
        testing.check(plain, "unsized", lambda: {"n": 1})
    with pytest.raises(Mismatch):
        testing.check(plain, "unsized", lambda: {"n": 2})
    testing.check(plain, "unsized", lambda: {"n": 1}, ignore=["y"])
    with pytest.raises(CannotTell, match="--extent"):
        testing.check(plain, "short", lambda y: y + 1)
    with pytest.raises(CannotTell, match="no data to compare"):
        testing.check(plain, "doubled", lambda: None, ignore="doubled")


def test_an_incomplete_capture_is_an_error(plain, tmp_path):
    cut = shutil.copytree(plain, tmp_path / "cut")
    index = cut / "run-1/rank-0.index"
    index.write_bytes(index.read_bytes().rpartition(b'{"savepoint":"doubled_out"')[0])
    for ask in (testing.calls, testing.parametrize):
        with pytest.raises(CannotTell, match="incomplete"):
            ask(cut, "doubled", call=1)
    assert testing.check(cut, "doubled", lambda x: 2 * x, incomplete=True) == 1
    with pytest.raises(CannotTell, match="never reached"):
        testing.Call(second(plain, "doubled").start, None).check(lambda: None)


@pytest.mark.parametrize("option", [{"atol": np.inf}, {"rtol": {"doubled": -1}}, {"unset": "z"}])
def test_an_option_that_makes_no_sense_is_an_error(plain, option):
    with pytest.raises(FortapError, match=r"a tolerance is|no field has that name"):
        testing.check(plain, "doubled", lambda x: 2 * x, **option)


@pytest.mark.parametrize(("version", "routine", "output"), [(1, "s", "z"), (2, "walk", "total")])
def test_a_capture_of_an_older_format(version, routine, output):
    (call, *_) = testing.calls(ROOT / f"tests/samples/version-{version}", routine)
    call.check(lambda: dict(call.end))
    with pytest.raises(Mismatch, match=f"{output}: "):
        call.check(lambda: {name: call.end[name] for name in call.end if name != output})


def test_data_that_is_changed_before_its_pointer_moves_on(project):
    text = """
        module m
          real, pointer :: f(:), old(:)
        contains
          subroutine s()
            f(1) = 7
            allocate (f(2)); f = 2
          end subroutine
        end module
        use m
        allocate (f(3), source=1.); old => f
        call s()
        end
    """
    project.capture(text, "--routine s")

    def port(f, first):
        f[0] = first
        return {"f": np.full(2, 2, np.float32)}

    testing.check(project.path / "capture", "s", port, first=7)
    with pytest.raises(testing.Mismatch, match="f@former"):
        testing.check(project.path / "capture", "s", port, first=1)
