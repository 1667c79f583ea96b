"""Restoring never hides an edit to an initial value, and a harmless edit stays equal."""

import pytest

pytestmark = pytest.mark.surveyed

TEXT = """
    module constants
      real, parameter :: g0 = 9.5, lapse0 = 0.25
    end module
    module m
      use constants
      type options
        real :: rate = 0.5, lapse = lapse0
      end type
      type(options) :: chosen
      real :: g = 2*g0, offset, dt = 0.0, scale = 1.5, table(3) = 1, whole(2) = 3
      real :: masked(2) = 4, bumped = 6
      integer :: steps = 0
    contains
      subroutine s(x, given)
        type(options), intent(in) :: given
        common /c/ h
        steps = steps + 1
        x = g + offset + dt + scale + sum(table) + sum(whole) + h + chosen%rate + given%lapse
        x = x + sum(masked) + bumped
      end subroutine
    end module
    block data
      common /c/ h
      data h/7.5/
    end
    use m
    type(options), allocatable :: given
    allocate (given)
    dt = 60; scale = scale*2; table(2) = 5; whole = 8
    where ([.true., .false.]) masked = 9
    t = bumped + 1; bumped = t
    call s(x, given); call s(x, given)
    end
"""


def test_each_way_to_give_an_initial_value(project):
    project.replayed(TEXT, "--routine s --calls 2")
    for old, new, status, named in [
        ("g0 = 9.5", "g0 = 1.5", 1, "m::g keeps"),
        ("offset,", "offset = 5,", 1, "m::offset keeps"),
        ("h/7.5/", "h/1.5/", 1, "h keeps"),
        ("rate = 0.5", "rate = 0.75", 1, "chosen%rate keeps"),
        ("lapse0 = 0.25", "lapse0 = 0.5", 2, "given%lapse: its initial value"),
        ("steps = 0", "steps = 7", 2, "steps: its initial value"),
        ("scale = 1.5", "scale = 3.0", 2, "scale: its initial value"),
        ("table(3) = 1", "table(3) = 2", 2, "table: its initial value"),
        ("masked(2) = 4", "masked(2) = 5", 2, "masked: its initial value"),
        ("bumped = 6", "bumped = 7", 2, "bumped: its initial value"),
        ("dt = 0.0", "dt = -1", 0, "equal"),
        ("whole(2) = 3", "whole(2) = 4", 0, "equal"),
        ("2*g0", "g0 + g0", 0, "equal"),
        ("lapse0 = 0.25", "lapse0 = 2.5e-1", 0, "equal"),
    ]:
        assert TEXT.count(old) == 1
        project.write("p.f90", TEXT.replace(old, new))
        assert named in project.fortap("replay capture p.f90", status).stdout, old


def test_a_value_that_the_program_may_have_assigned_again_is_a_doubt(project):
    text = TEXT.replace("dt = 60", "dt = 0")
    project.capture(text, "--routine s")
    project.write("p.f90", text.replace("dt = 0.0", "dt = -1"))
    assert "may also have assigned dt" in project.fortap("replay capture p.f90", status=2).stdout
