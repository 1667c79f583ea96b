! Inquiry functions for out-of-core arrays. See docs/outofcore.md.
!
! `which` is a unit that is open or a file's name. Processors count from 0, as MPI's ranks do,
! and default to this rank.
module fortap_arrays
  use, intrinsic :: iso_c_binding, only: c_bool, c_char, c_int64_t, c_null_char
  use, intrinsic :: iso_fortran_env, only: int32, int64
  use fortap_outofcore_1, only: c_text
  implicit none
  private

  public :: fortap_array_info, fortap_section_info
  public :: fortap_array, fortap_section, fortap_global_index, fortap_owner

  type fortap_array_info
    logical :: exists = .false., is_clean = .false.
    integer :: rank = 0, processor_count = 0
    integer(int64) :: element_size = 0
    integer(int64), allocatable :: lower(:), upper(:)
    integer, allocatable :: processors(:)
    character(:), allocatable :: type, layout, order
    character(32), allocatable :: distribution(:)
  end type

  type fortap_section_info
    integer :: processor = 0
    integer, allocatable :: coordinates(:)
    integer(int64), allocatable :: lower(:), upper(:), first(:), last(:)
    character(:), allocatable :: file
    integer(int64) :: offset = 0, bytes = 0
  end type

  type, bind(c) :: answer
    integer(c_int64_t) :: exists, is_clean, is_row_major, rank, axes, element_size, processor, offset, bytes
    integer(c_int64_t), dimension(7) :: lower, extent, grid, format, block
    integer(c_int64_t), dimension(7) :: coordinates, local_lower, local_extent, first, last
    character(kind=c_char) :: type(32), layout(32), file(4224)
  end type

  interface fortap_global_index
    module procedure global_index32, global_index64
  end interface

  interface fortap_owner
    module procedure owner32, owner64
  end interface

  interface
    subroutine inquire(unit, name, of_section, processor, found) bind(c, name='fortap_ooc_inquire')
      import
      integer(c_int64_t), value :: unit, processor
      character(kind=c_char), intent(in) :: name(*)
      logical(c_bool), value :: of_section
      type(answer), intent(out) :: found
    end subroutine

    integer(c_int64_t) function global_index(unit, name, dimension, local, processor) bind(c, name='fortap_ooc_global_index')
      import
      integer(c_int64_t), value :: unit, dimension, local, processor
      character(kind=c_char), intent(in) :: name(*)
    end function

    integer(c_int64_t) function owner(unit, name, rank, index) bind(c, name='fortap_ooc_owner')
      import
      integer(c_int64_t), value :: unit, rank
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int64_t), intent(in) :: index(*)
    end function
  end interface

contains

  recursive integer(int64) function unit_in(which)
    class(*), intent(in) :: which
    unit_in = -1
    select type (which)
    type is (integer(int32))
      unit_in = which
    type is (integer(int64))
      unit_in = which
    end select
  end function

  recursive function name_in(which)
    class(*), intent(in) :: which
    character(:), allocatable :: name_in
    name_in = c_null_char
    select type (which)
    type is (character(*))
      name_in = c_text(which)
    end select
  end function

  recursive integer(int64) function number(processor)
    integer, intent(in), optional :: processor
    number = -1
    if (present(processor)) number = processor
  end function

  recursive function text_of(letters)
    character(kind=c_char), intent(in) :: letters(:)
    character(:), allocatable :: text_of
    integer :: length
    do length = 0, size(letters) - 1
      if (letters(length + 1) == c_null_char) exit
    end do
    text_of = repeat(' ', length)
    if (length > 0) text_of = transfer(letters(:length), text_of)
  end function

  recursive function fortap_array(which) result(info)
    class(*), intent(in) :: which
    type(fortap_array_info) :: info
    character(*), parameter :: formats(2) = ['BLOCK ', 'CYCLIC']
    type(answer) :: found
    integer :: d

    call inquire(unit_in(which), name_in(which), .false._c_bool, 0_int64, found)
    info%exists = found%exists /= 0
    info%is_clean = found%is_clean /= 0
    info%rank = int(found%rank)
    info%element_size = found%element_size
    allocate (info%lower, source=found%lower(:info%rank))
    allocate (info%upper, source=info%lower + found%extent(:info%rank) - 1)
    allocate (info%processors, source=int(found%grid(:found%axes)))
    if (info%exists) info%processor_count = product(info%processors)
    info%type = text_of(found%type)
    info%layout = text_of(found%layout)
    info%order = trim(merge('row   ', 'column', found%is_row_major /= 0))//'-major'
    allocate (info%distribution(info%rank))
    do d = 1, info%rank
      info%distribution(d) = '*'
      if (found%format(d) > 0) info%distribution(d) = trim(formats(found%format(d)))//'('//digits_of(found%block(d))//')'
    end do
  end function

  ! No internal WRITE: the caller may be in the midst of a PRINT.
  recursive function digits_of(value) result(text)
    integer(int64), intent(in) :: value
    character(:), allocatable :: text
    integer(int64) :: rest
    text = ''
    rest = value
    do while (rest > 0)
      text = achar(iachar('0') + mod(rest, 10_int64))//text
      rest = rest/10
    end do
  end function

  recursive function fortap_section(which, processor) result(info)
    class(*), intent(in) :: which
    integer, intent(in), optional :: processor
    type(fortap_section_info) :: info
    type(answer) :: found

    call inquire(unit_in(which), name_in(which), .true._c_bool, number(processor), found)
    info%processor = int(found%processor)
    allocate (info%coordinates, source=int(found%coordinates(:found%axes)) + 1)
    allocate (info%lower, source=found%local_lower(:found%rank))
    allocate (info%upper, source=info%lower + found%local_extent(:found%rank) - 1)
    allocate (info%first, source=found%first(:found%rank))
    allocate (info%last, source=found%last(:found%rank))
    info%file = text_of(found%file)
    info%offset = found%offset
    info%bytes = found%bytes
  end function

  recursive integer(int64) function global_index64(which, dimension, index, processor)
    class(*), intent(in) :: which
    integer, intent(in) :: dimension
    integer(int64), intent(in) :: index
    integer, intent(in), optional :: processor
    global_index64 = global_index(unit_in(which), name_in(which), int(dimension, int64), index, number(processor))
  end function

  recursive integer(int64) function global_index32(which, dimension, index, processor)
    class(*), intent(in) :: which
    integer, intent(in) :: dimension
    integer(int32), intent(in) :: index
    integer, intent(in), optional :: processor
    global_index32 = global_index64(which, dimension, int(index, int64), processor)
  end function

  recursive integer function owner64(which, index)
    class(*), intent(in) :: which
    integer(int64), intent(in) :: index(:)
    owner64 = int(owner(unit_in(which), name_in(which), size(index, kind=int64), index))
  end function

  recursive integer function owner32(which, index)
    class(*), intent(in) :: which
    integer(int32), intent(in) :: index(:)
    owner32 = owner64(which, int(index, int64))
  end function

end module
