! What instrumented code calls. A routine brackets its body with fortap_enter and
! fortap_leave, and writes a savepoint after the one and before the other whenever
! fortap_capturing says so.
!
! The interfaces say PURE so that pure routines can be captured. They change nothing that
! the program can see.
module fortap_runtime_1
  use, intrinsic :: iso_c_binding, only: c_bool, c_char, c_int64_t
  use, intrinsic :: iso_fortran_env, only: int8, int16, int32, int64, real32, real64
  implicit none
  private

  public :: fortap_int, fortap_enter, fortap_enter_pure, fortap_bypass, fortap_leave
  public :: fortap_condition_met, fortap_grid, fortap_capturing, fortap_rank
  public :: fortap_meta, fortap_keep, fortap_kept
  public :: fortap_begin, fortap_field, fortap_missing, fortap_commit

  ! For routines in which a name of the user's hides one of these.
  intrinsic :: allocated, associated, int, kind, lbound, present
  public :: allocated, associated, int, kind, lbound, present

  integer, parameter :: fortap_int = c_int64_t

  interface fortap_meta
    module procedure meta_int8, meta_int16, meta_int32, meta_int64, meta_real32, meta_real64
    module procedure meta_bool, meta_logical32, meta_logical64, meta_character
  end interface

  interface
    ! Not pure, so that a compiler cannot infer that the routine is and merge its calls.
    subroutine fortap_enter(id, site) bind(c)
      import
      integer(c_int64_t), value :: id
      character(kind=c_char), intent(in) :: site(*)
    end subroutine

    pure subroutine fortap_enter_pure(id, site) bind(c)
      import
      integer(c_int64_t), value :: id
      character(kind=c_char), intent(in) :: site(*)
    end subroutine

    ! In place of fortap_enter, at an ENTRY that is not captured.
    pure subroutine fortap_bypass() bind(c)
    end subroutine

    pure subroutine fortap_leave() bind(c)
    end subroutine

    ! These two describe the call that fortap_enter is about to count.
    pure subroutine fortap_condition_met() bind(c)
    end subroutine

    pure subroutine fortap_grid(grid) bind(c)
      import
      integer(c_int64_t), value :: grid
    end subroutine

    pure logical(c_bool) function fortap_capturing() bind(c)
      import
    end function

    pure subroutine fortap_rank(rank) bind(c)
      import
      integer(c_int64_t), value :: rank
    end subroutine

    ! A number from the start of a captured call that its end needs again. Slots count from 1.
    pure subroutine fortap_keep(slot, number) bind(c)
      import
      integer(c_int64_t), value :: slot, number
    end subroutine

    pure integer(c_int64_t) function fortap_kept(slot) bind(c)
      import
      integer(c_int64_t), value :: slot
    end function

    pure subroutine fortap_begin(name) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: name
    end subroutine

    ! traits: the intrinsic type's name, then "hidden" or "any-rank" if they apply.
    ! An assumed-rank dummy loses the lower bounds, hence `lower`.
    pure subroutine fortap_field(name, data, traits, data_kind, lower) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: name, traits
      type(*), intent(in) :: data(..), data_kind(..)
      integer(c_int64_t), intent(in), optional :: lower(*)
    end subroutine

    pure subroutine fortap_missing(name, reason) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: name, reason
    end subroutine

    pure subroutine fortap_commit() bind(c)
    end subroutine

    pure subroutine fortap_meta_value(key, type_name, scalar) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: key, type_name
      type(*), intent(in) :: scalar(..)
    end subroutine
  end interface

contains

  pure subroutine meta_int8(key, scalar)
    character(*), intent(in) :: key
    integer(int8), intent(in) :: scalar
    call fortap_meta_value(key, 'integer', scalar)
  end subroutine

  pure subroutine meta_int16(key, scalar)
    character(*), intent(in) :: key
    integer(int16), intent(in) :: scalar
    call fortap_meta_value(key, 'integer', scalar)
  end subroutine

  pure subroutine meta_int32(key, scalar)
    character(*), intent(in) :: key
    integer(int32), intent(in) :: scalar
    call fortap_meta_value(key, 'integer', scalar)
  end subroutine

  pure subroutine meta_int64(key, scalar)
    character(*), intent(in) :: key
    integer(int64), intent(in) :: scalar
    call fortap_meta_value(key, 'integer', scalar)
  end subroutine

  pure subroutine meta_real32(key, scalar)
    character(*), intent(in) :: key
    real(real32), intent(in) :: scalar
    call fortap_meta_value(key, 'real', scalar)
  end subroutine

  pure subroutine meta_real64(key, scalar)
    character(*), intent(in) :: key
    real(real64), intent(in) :: scalar
    call fortap_meta_value(key, 'real', scalar)
  end subroutine

  pure subroutine meta_bool(key, scalar)
    character(*), intent(in) :: key
    logical(c_bool), intent(in) :: scalar
    call fortap_meta_value(key, 'logical', scalar)
  end subroutine

  pure subroutine meta_logical32(key, scalar)
    character(*), intent(in) :: key
    logical(int32), intent(in) :: scalar
    call fortap_meta_value(key, 'logical', scalar)
  end subroutine

  pure subroutine meta_logical64(key, scalar)
    character(*), intent(in) :: key
    logical(int64), intent(in) :: scalar
    call fortap_meta_value(key, 'logical', scalar)
  end subroutine

  pure subroutine meta_character(key, scalar)
    character(*), intent(in) :: key
    character(*), intent(in) :: scalar
    call fortap_meta_value(key, 'character', scalar)
  end subroutine

end module
