! What code with out-of-core arrays calls. A site is a text that gives a name and a place.
module fortap_outofcore_1
  use, intrinsic :: iso_c_binding, only: c_bool, c_char, c_f_pointer, c_int, c_int64_t, c_null_char, c_ptr
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  implicit none
  private

  public :: fortap_ooc_int, fortap_ooc_expect, fortap_ooc_expected, fortap_ooc_keep, fortap_ooc_processors
  public :: fortap_ooc_about, fortap_ooc_describe, fortap_ooc_first, fortap_ooc_component, fortap_ooc_place
  public :: fortap_ooc_has_status, fortap_ooc_is_open, fortap_ooc_open, fortap_ooc_close
  public :: fortap_ooc_status, fortap_ooc_message, fortap_ooc_unit, fortap_ooc_has_moved, holds_unit
  public :: fortap_ooc_transposed, fortap_ooc_multiplied, multiply, c_text

  integer, parameter :: fortap_ooc_int = c_int64_t, error_status = 5100
  integer, parameter :: telltale = 7919 ! the record length of a unit that stands for an array

  type, bind(c) :: numbers
    integer(c_int64_t) :: unit, recovers, rank, shape(7)
  end type

  interface
    ! The allocations up to fortap_ooc_expected get scratch files, or only addresses.
    ! With only_large, the statement may make many small ones that are not the array's.
    pure subroutine expect(site, only_addresses, only_large, has_stat) bind(c, name='fortap_ooc_expect')
      import
      character(kind=c_char), intent(in) :: site(*)
      logical(c_bool), value :: only_addresses, only_large, has_stat
    end subroutine

    pure subroutine fortap_ooc_expected() bind(c)
    end subroutine

    subroutine fortap_ooc_keep(id) bind(c)
      import
      integer(c_int64_t), value :: id
    end subroutine

    ! After fortap_ooc_first.
    logical(c_bool) function fortap_ooc_has_moved(id, extent) bind(c)
      import
      integer(c_int64_t), value :: id
      integer(c_int64_t), intent(in) :: extent(*)
    end function

    integer(c_int) function fortap_ooc_processors() bind(c)
      import
    end function

    subroutine direct(id, site, file, rank, axes, grid, template_rank, template) bind(c, name='fortap_ooc_direct')
      import
      integer(c_int64_t), value :: id, rank, axes, template_rank
      character(kind=c_char), intent(in) :: site(*), file(*)
      integer(c_int64_t), intent(in) :: grid(*), template(*)
    end subroutine

    subroutine begin(category, data_kind, bits, rank, lower, extent) bind(c, name='fortap_ooc_begin')
      import
      character(kind=c_char), intent(in) :: category(*)
      integer(c_int64_t), value :: data_kind, bits, rank
      integer(c_int64_t), intent(in) :: lower(*), extent(*)
    end subroutine

    subroutine first_at(element) bind(c, name='fortap_ooc_first_at')
      type(*), target :: element
    end subroutine

    subroutine component_at(name, category, data_kind, bits, first, rank, extent) bind(c, name='fortap_ooc_component_at')
      import
      character(kind=c_char), intent(in) :: name(*), category(*)
      integer(c_int64_t), value :: data_kind, bits, rank
      type(*), intent(in) :: first
      integer(c_int64_t), intent(in) :: extent(*)
    end subroutine

    subroutine place(id, site, values, has_stat) bind(c, name='fortap_ooc_place')
      import
      integer(c_int64_t), value :: id, values
      character(kind=c_char), intent(in) :: site(*)
      logical(c_bool), value :: has_stat
    end subroutine

    logical(c_bool) function is_status(word) bind(c, name='fortap_ooc_is_status')
      import
      character(kind=c_char), intent(in) :: word(*)
    end function

    logical(c_bool) function fortap_ooc_is_open(unit) bind(c)
      import
      integer(c_int64_t), value :: unit
    end function

    logical(c_bool) function open_array(given, file, status, form, action, layout, view) bind(c, name='fortap_ooc_open_array')
      import
      type(numbers), intent(in) :: given
      character(kind=c_char), intent(in), dimension(*) :: file, status, form, action, layout, view
    end function

    logical(c_bool) function close_array(unit, status) bind(c, name='fortap_ooc_close_array')
      import
      integer(c_int64_t), value :: unit
      character(kind=c_char), intent(in) :: status(*)
    end function

    subroutine conclude(has_failed, is_handled, site) bind(c, name='fortap_ooc_conclude')
      import
      logical(c_bool), value :: has_failed, is_handled
      character(kind=c_char), intent(in) :: site(*)
    end subroutine

    subroutine fail(message) bind(c, name='fortap_ooc_fail')
      import
      character(kind=c_char), intent(in) :: message(*)
    end subroutine

    logical(c_bool) function has_failed() bind(c, name='fortap_ooc_has_failed')
      import
    end function

    pure subroutine message_into(text, length) bind(c, name='fortap_ooc_message_into')
      import
      character(kind=c_char), intent(out) :: text(*)
      integer(c_int64_t), value :: length
    end subroutine

    ! Of the last OPEN on this thread.
    integer(c_int64_t) function fortap_ooc_unit() bind(c)
      import
    end function

    logical(c_bool) function fortap_ooc_transposed(to, from) bind(c)
      import
      type(*), intent(inout) :: to(:, :)
      type(*), intent(in) :: from(:, :)
    end function

    ! category: 0 for integer, 1 for real, 2 for complex.
    logical(c_bool) function fortap_ooc_multiplied(c, a, b, category) bind(c)
      import
      type(*), intent(inout) :: c(:, :)
      type(*), intent(in) :: a(:, :), b(:, :)
      integer(c_int64_t), value :: category
    end function
  end interface

contains

  pure recursive function c_text(text)
    character(*), intent(in), optional :: text
    character(:), allocatable :: c_text
    c_text = c_null_char
    if (present(text)) c_text = trim(text)//c_null_char
  end function

  pure recursive subroutine fortap_ooc_expect(site, only_addresses, only_large, has_stat)
    character(kind=c_char), intent(in) :: site(*)
    integer(c_int64_t), intent(in), optional :: only_addresses, only_large, has_stat
    call expect(site, logical(present(only_addresses), c_bool), logical(present(only_large), c_bool), &
                logical(present(has_stat), c_bool))
  end subroutine

  ! What the directives say of an array with a file. The template has ten numbers a dimension.
  recursive subroutine fortap_ooc_about(id, site, file, rank, grid, template)
    integer(c_int64_t), intent(in) :: id, rank, grid(:), template(:)
    character(*), intent(in) :: site, file
    call direct(id, site, c_text(file), rank, size(grid, kind=int64), grid, size(template, kind=int64)/10, template)
  end subroutine

  recursive subroutine fortap_ooc_describe(category, data_kind, bits, lower, extent)
    character(*), intent(in) :: category
    integer(c_int64_t), intent(in) :: data_kind, bits, lower(:), extent(:)
    call begin(c_text(category), data_kind, bits, size(lower, kind=int64), lower, extent)
  end subroutine

  ! TARGET tells the compiler that later calls can reach the array.
  recursive subroutine fortap_ooc_first(element)
    class(*), target :: element
    call first_at(element)
  end subroutine

  recursive subroutine fortap_ooc_component(name, category, data_kind, bits, first, extent)
    character(*), intent(in) :: name, category
    integer(c_int64_t), intent(in) :: data_kind, bits, extent(:)
    class(*), intent(in) :: first
    call component_at(c_text(name), c_text(category), data_kind, bits, first, size(extent, kind=int64), extent)
  end subroutine

  recursive subroutine fortap_ooc_place(id, site, values, has_stat)
    integer(c_int64_t), intent(in) :: id, values
    character(*), intent(in) :: site
    integer(c_int64_t), intent(in), optional :: has_stat
    call place(id, site, values, logical(present(has_stat), c_bool))
  end subroutine

  recursive logical function fortap_ooc_has_status(status)
    character(*), intent(in) :: status
    fortap_ooc_has_status = is_status(c_text(status))
  end function

  ! With no unit, it chooses one. The unit is connected to an empty file that cannot be written,
  ! which keeps its number taken and makes READ and WRITE on it errors.
  recursive subroutine fortap_ooc_open(site, is_handled, unit, file, status, form, action, layout, view, recover, shape)
    character(*), intent(in) :: site
    integer(c_int64_t), intent(in) :: is_handled
    integer(c_int64_t), intent(in), optional :: unit, recover, shape(:)
    character(*), intent(in), optional :: file, status, form, action, layout, view
    type(numbers) :: given
    character(200) :: message
    integer :: number, error
    logical :: done

    given = numbers(0, 0, 0, 0)
    if (present(recover)) given%recovers = recover
    if (present(shape)) then
      given%rank = size(shape)
      if (size(shape) <= 7) given%shape(:size(shape)) = shape
    end if
    if (present(unit)) then
      number = int(unit)
      close (number, iostat=error)
      open (number, status='scratch', action='read', access='direct', recl=telltale, &
            iostat=error, iomsg=message)
    else
      open (newunit=number, status='scratch', action='read', access='direct', recl=telltale, &
            iostat=error, iomsg=message)
    end if
    done = error == 0
    if (done) then
      given%unit = number
      done = open_array(given, c_text(file), c_text(status), c_text(form), c_text(action), c_text(layout), c_text(view))
      if (.not. done) close (number)
    else
      call fail(c_text(message))
    end if
    call conclude(logical(.not. done, c_bool), logical(is_handled /= 0, c_bool), site)
  end subroutine

  recursive logical(c_bool) function holds_unit(unit) bind(c, name='fortap_ooc_holds_unit')
    integer(c_int64_t), value :: unit
    integer :: length, error
    character(10) :: action
    inquire (int(unit), recl=length, action=action, iostat=error)
    holds_unit = .false.
    if (error == 0) holds_unit = length == telltale .and. action == 'READ'
  end function

  recursive subroutine fortap_ooc_close(site, is_handled, unit, status)
    character(*), intent(in) :: site
    integer(c_int64_t), intent(in) :: is_handled
    integer(c_int64_t), intent(in) :: unit
    character(*), intent(in), optional :: status
    logical :: done

    done = close_array(unit, c_text(status))
    if (.not. fortap_ooc_is_open(unit)) close (int(unit))
    call conclude(logical(.not. done, c_bool), logical(is_handled /= 0, c_bool), site)
  end subroutine

  recursive integer function fortap_ooc_status()
    fortap_ooc_status = merge(error_status, 0, has_failed())
  end function

  pure recursive subroutine fortap_ooc_message(message)
    character(*), intent(out) :: message
    call message_into(message, len(message, int64))
  end subroutine

  recursive subroutine multiply(category, bytes, m, k, n, a, b, c) bind(c, name='fortap_ooc_multiply')
    integer(c_int64_t), value :: category, bytes, m, k, n
    type(c_ptr), value :: a, b, c

    select case (100*category + bytes)
    case (4)
      block
        integer(int32), pointer, contiguous :: x(:, :), y(:, :), z(:, :)
        include 'multiply.inc'
      end block
    case (8)
      block
        integer(int64), pointer, contiguous :: x(:, :), y(:, :), z(:, :)
        include 'multiply.inc'
      end block
    case (104)
      block
        real(real32), pointer, contiguous :: x(:, :), y(:, :), z(:, :)
        include 'multiply.inc'
      end block
    case (108)
      block
        real(real64), pointer, contiguous :: x(:, :), y(:, :), z(:, :)
        include 'multiply.inc'
      end block
    case (208)
      block
        complex(real32), pointer, contiguous :: x(:, :), y(:, :), z(:, :)
        include 'multiply.inc'
      end block
    case (216)
      block
        complex(real64), pointer, contiguous :: x(:, :), y(:, :), z(:, :)
        include 'multiply.inc'
      end block
    end select
  end subroutine

end module
