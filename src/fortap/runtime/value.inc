! fortap_value for one type. FIELD declares it and TYPE_NAME names it.
  use, intrinsic :: iso_c_binding, only: c_bool
  use, intrinsic :: iso_fortran_env, only: int8, int16, int32, int64, real32, real64
  use fortap_runtime_2, only: fortap_field, fortap_int
  implicit none
  private
  public :: fortap_value

  interface fortap_value
    module procedure describe
  end interface

contains

  ! A vector subscript adds a dimension that `lower` lacks.
  pure recursive subroutine describe(name, traits, data, lower)
    character(*), intent(in) :: name, traits
    FIELD, intent(in), target :: data(..)
    integer(fortap_int), intent(in), optional :: lower(:)
    integer(fortap_int) :: bounds(15)
    bounds = 1
    if (present(lower)) then
      if (size(lower) == rank(data)) bounds(:size(lower)) = lower
    end if
    call fortap_field(name, TYPE_NAME//traits, int(kind(data), fortap_int), data, bounds)
  end subroutine
#undef FIELD
#undef TYPE_NAME
