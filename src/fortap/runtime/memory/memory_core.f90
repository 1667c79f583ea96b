! What code that is instrumented for a memory profile calls. Each site passes a number, and a
! text that says what it describes; the runtime reads the text once.
!
! The interfaces say PURE so that pure routines can be profiled. They change nothing that the
! program can see.
module fortap_memory_1
  use, intrinsic :: iso_c_binding, only: c_bool, c_char, c_int64_t, c_loc, c_ptr
  implicit none
  private

  public :: fortap_mem_int, fortap_mem_enter, fortap_mem_leave, fortap_mem_modules, fortap_mem_look
  public :: fortap_mem_guard, fortap_mem_enter_block
  public :: fortap_mem_array, fortap_mem_strings, fortap_mem_local
  public :: fortap_mem_object, fortap_mem_step, fortap_mem_holder, fortap_mem_filled
  public :: fortap_mem_asked, fortap_mem_asked_object, fortap_mem_wants, fortap_mem_inherit
  public :: fortap_mem_mold, fortap_mem_dynamic, allocate_and_free

  integer, parameter :: fortap_mem_int = c_int64_t

  ! A variable of this type ends a BLOCK's arrays on every way out of it.
  type fortap_mem_guard
    integer(c_int64_t) :: depth = 0
  contains
    final :: finalise_guard
  end type

  ! An object of each type that modules have described, to tell dynamic types by. None has data.
  type mold
    class(*), pointer :: object => null()
  end type
  integer(c_int64_t), parameter :: most_molds = 4096
  type(mold), allocatable :: molds(:)

  interface
    ! 0 if the type has a mold already, or there is no room.
    integer(c_int64_t) function new_mold(site, most) bind(c, name='fortap_memory_new_mold')
      import
      character(kind=c_char), intent(in) :: site(*)
      integer(c_int64_t), value :: most
    end function

    subroutine mold_is_ready(number) bind(c, name='fortap_memory_mold_is_ready')
      import
      integer(c_int64_t), value :: number
    end subroutine

    pure integer(c_int64_t) function mold_count() bind(c, name='fortap_memory_mold_count')
      import
    end function

    pure subroutine has_mold(number) bind(c, name='fortap_memory_has_mold')
      import
      integer(c_int64_t), value :: number
    end subroutine

    ! todo: 1 for the static arrays, 2 for the dummies.
    pure subroutine fortap_mem_enter(id, site, todo) bind(c, name='fortap_memory_enter')
      import
      integer(c_int64_t), value :: id
      character(kind=c_char), intent(in) :: site(*)
      integer(c_int64_t), intent(out) :: todo
    end subroutine

    pure subroutine fortap_mem_leave() bind(c, name='fortap_memory_leave')
    end subroutine

    pure subroutine enter_block(depth) bind(c, name='fortap_memory_enter_block')
      import
      integer(c_int64_t), intent(out) :: depth
    end subroutine

    pure subroutine leave_block(depth) bind(c, name='fortap_memory_leave_block')
      import
      integer(c_int64_t), value :: depth
    end subroutine

    pure subroutine fortap_mem_modules(hashes) bind(c, name='fortap_memory_modules')
      import
      character(kind=c_char), intent(in) :: hashes(*)
    end subroutine

    ! The views that follow are for the next question.
    pure subroutine fortap_mem_look() bind(c, name='fortap_memory_look')
    end subroutine

    ! gfortran would lose a deferred length on the way through fortap_mem_array.
    pure subroutine fortap_mem_strings(id, site, data, lower) bind(c, name='fortap_memory_array')
      import
      integer(c_int64_t), value :: id
      character(kind=c_char), intent(in) :: site(*)
      type(*), intent(in) :: data(..)
      integer(c_int64_t), intent(in) :: lower(*)
    end subroutine

    ! INOUT, or compilers would warn that the array is not set yet.
    pure subroutine fortap_mem_local(id, site, data, lower) bind(c, name='fortap_memory_local')
      import
      integer(c_int64_t), value :: id
      character(kind=c_char), intent(in) :: site(*)
      type(*), intent(inout) :: data(..)
      integer(c_int64_t), intent(in) :: lower(*)
    end subroutine

    pure subroutine object_at(id, site, first, bytes, rank, lower, extent) bind(c, name='fortap_memory_object_at')
      import
      integer(c_int64_t), value :: id, bytes, rank
      character(kind=c_char), intent(in) :: site(*)
      type(*), intent(in) :: first
      integer(c_int64_t), intent(in), optional :: lower(*), extent(*)
    end subroutine

    pure subroutine step_to(dimension, element) bind(c, name='fortap_memory_step_to')
      import
      integer(c_int64_t), value :: dimension
      type(*), intent(in) :: element
    end subroutine

    pure subroutine holder_at(object, bytes) bind(c, name='fortap_memory_holder_at')
      import
      type(*), intent(in) :: object
      integer(c_int64_t), value :: bytes
    end subroutine

    ! The type whose components a layout procedure is to describe; 0 for its scope's variables.
    integer(c_int64_t) function fortap_mem_asked() bind(c, name='fortap_memory_asked')
      import
    end function

    type(c_ptr) function fortap_mem_asked_object() bind(c, name='fortap_memory_asked_object')
      import
    end function

    ! 1: components within the object; 2: allocatables; 4: pointers.
    logical(c_bool) function fortap_mem_wants(kind) bind(c, name='fortap_memory_wants')
      import
      integer(c_int64_t), value :: kind
    end function

    subroutine fortap_mem_inherit(site) bind(c, name='fortap_memory_inherit')
      import
      character(kind=c_char), intent(in) :: site(*)
    end subroutine
  end interface

contains

  ! Building C's descriptor here saves the compiler from doing so at every site.
  pure recursive subroutine fortap_mem_array(id, site, data, lower)
    integer(c_int64_t), value :: id
    character(kind=c_char), intent(in) :: site(*)
    type(*), intent(in) :: data(..)
    integer(c_int64_t), intent(in) :: lower(*)
    call fortap_mem_strings(id, site, data, lower)
  end subroutine

  ! Derived data: a scalar, or an array's first element.
  pure recursive subroutine fortap_mem_object(id, site, first, lower, extent)
    integer(c_int64_t), value :: id
    character(kind=c_char), intent(in) :: site(*)
    class(*), intent(in) :: first
    integer(c_int64_t), intent(in), optional :: lower(:), extent(*)
    if (present(lower)) then
      call object_at(id, site, first, bytes_of(first), size(lower, kind=c_int64_t), lower, extent)
    else
      call object_at(id, site, first, bytes_of(first), 0_c_int64_t)
    end if
  end subroutine

  pure recursive integer(c_int64_t) function bytes_of(element)
    class(*), intent(in) :: element
    bytes_of = storage_size(element, c_int64_t)/8
    select type (element)
    type is (character(*))
      bytes_of = len(element) ! gfortran gives the storage size of one character
    end select
  end function

  recursive subroutine fortap_mem_mold(site, object)
    character(kind=c_char), intent(in) :: site(*)
    class(*), target :: object
    integer(c_int64_t) :: number
    number = new_mold(site, most_molds)
    if (number == 0) return
    if (number == 1) allocate (molds(most_molds))
    molds(number)%object => object
    call mold_is_ready(number)
  end subroutine

  ! Before fortap_mem_object, if it is polymorphic.
  pure recursive subroutine fortap_mem_dynamic(first)
    class(*), intent(in) :: first
    integer(c_int64_t) :: number
    do number = mold_count(), 1, -1
      if (same_type_as(first, molds(number)%object)) exit
    end do
    call has_mold(number)
  end subroutine

  ! Before fortap_mem_object, if it may have gaps: the second element along one dimension.
  pure recursive subroutine fortap_mem_step(dimension, element)
    integer(c_int64_t), value :: dimension
    class(*), intent(in) :: element
    call step_to(dimension, element)
  end subroutine

  ! Before a component is described: the object that has it.
  pure recursive subroutine fortap_mem_holder(object)
    class(*), intent(in) :: object
    call holder_at(object, storage_size(object, c_int64_t)/8)
  end subroutine

  ! After an assignment that may have allocated the object's components.
  elemental subroutine fortap_mem_filled(id, site, object)
    integer(c_int64_t), intent(in) :: id
    character(*, c_char), intent(in) :: site
    class(*), intent(in) :: object
    call fortap_mem_object(id, site, object)
  end subroutine

  pure subroutine fortap_mem_enter_block(guard)
    type(fortap_mem_guard), intent(inout) :: guard
    call enter_block(guard%depth)
  end subroutine

  pure subroutine finalise_guard(guard)
    type(fortap_mem_guard), intent(inout) :: guard
    if (guard%depth > 0) call leave_block(guard%depth)
  end subroutine

  ! Shows whether the runtime sees this compiler's arrays end.
  type(c_ptr) function allocate_and_free() bind(c, name='fortap_memory_allocate_and_free')
    real, allocatable, target, volatile :: array(:)
    allocate (array(8))
    array = 0
    allocate_and_free = c_loc(array)
    deallocate (array)
  end function

end module
