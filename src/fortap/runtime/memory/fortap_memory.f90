! What a program can ask about its own arrays. See docs/memory.md.
module fortap_memory
  use, intrinsic :: iso_c_binding, only: c_associated, c_char, c_f_pointer, c_int64_t, c_intptr_t, c_ptr
  implicit none
  private

  public :: fortap_mem_info, fortap_locate, fortap_place

  type fortap_place
    logical :: found = .false.
    character(:), allocatable :: name, owner
    integer(c_int64_t), allocatable :: index(:), owner_index(:)
  end type

  type, bind(c) :: found_place
    type(c_ptr) :: name
    integer(c_int64_t) :: length, rank, index(15)
  end type

  interface fortap_locate
    module procedure locate_pointer, locate_integer
  end interface

  interface
    subroutine list() bind(c, name='fortap_memory_list')
    end subroutine

    type(c_ptr) function next_line(length) bind(c, name='fortap_memory_next_line')
      import
      integer(c_int64_t), intent(out) :: length
    end function

    subroutine locate(address, places) bind(c, name='fortap_memory_locate')
      import
      integer(c_intptr_t), value :: address
      type(found_place), intent(out) :: places(2)
    end subroutine
  end interface

contains

  recursive subroutine copy_text(address, length, text)
    type(c_ptr), intent(in) :: address
    integer(c_int64_t), intent(in) :: length
    character(:), allocatable, intent(out) :: text
    character(length, c_char), pointer :: given

    text = ''
    if (length == 0) return
    call c_f_pointer(address, given)
    text = given
  end subroutine

  recursive subroutine fortap_mem_info()
    type(c_ptr) :: address
    integer(c_int64_t) :: length
    character(:), allocatable :: line

    call list()
    do
      address = next_line(length)
      if (.not. c_associated(address)) exit
      call copy_text(address, length, line)
      write (*, '(a)') line
    end do
  end subroutine

  recursive subroutine locate_integer(address, place)
    integer(c_intptr_t), intent(in) :: address
    type(fortap_place), intent(out) :: place
    type(found_place) :: places(2)

    call locate(address, places)
    place%found = places(1)%length > 0
    call copy_text(places(1)%name, places(1)%length, place%name)
    call copy_text(places(2)%name, places(2)%length, place%owner)
    place%index = places(1)%index(:places(1)%rank)
    place%owner_index = places(2)%index(:places(2)%rank)
  end subroutine

  recursive subroutine locate_pointer(address, place)
    type(c_ptr), intent(in) :: address
    type(fortap_place), intent(out) :: place
    call locate_integer(transfer(address, 0_c_intptr_t), place)
  end subroutine

end module
