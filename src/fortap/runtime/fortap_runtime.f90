! What instrumented code calls. A routine brackets its body with fortap_enter and
! fortap_leave, and writes a savepoint after the one and before the other whenever
! fortap_capturing says so.
!
! The interfaces say PURE so that pure routines can be captured. They change nothing that
! the program can see.
module fortap_runtime_2
  use, intrinsic :: iso_c_binding, only: c_bool, c_char, c_f_pointer, c_funloc, c_funptr, c_int64_t, c_ptr
  use, intrinsic :: iso_c_binding, only: c_associated, c_null_ptr
  use, intrinsic :: iso_fortran_env, only: int8, int16, int32, int64, real32, real64
  implicit none
  private

  public :: fortap_int, fortap_enter, fortap_enter_pure, fortap_bypass, fortap_leave
  public :: fortap_condition_met, fortap_grid, fortap_capturing, fortap_rank
  public :: fortap_meta, fortap_keep
  public :: fortap_begin, fortap_field, fortap_text, fortap_missing, fortap_returns, fortap_commit
  public :: fortap_object, fortap_probing, fortap_element, fortap_variable, fortap_part, fortap_next
  public :: fortap_visiting, fortap_visited, fortap_parent, fortap_type, fortap_link, fortap_plan
  public :: fortap_procedure, fortap_ending, fortap_begin_later, fortap_commit_later, fortap_mention
  public :: fortap_use_netcdf, fortap_use_serialbox
  public :: fortap_saved_start, fortap_saved_end
  public :: fortap_main, fortap_replays, fortap_replay_next, fortap_restoring, fortap_absent
  public :: keep_mold, box_intrinsic, fortap_discard, fortap_discard_data

  integer, parameter :: fortap_int = c_int64_t

  ! How the runtime directs generated code. It holds its lock while they matter.
  logical(c_bool), bind(c), public :: fortap_replaying = .false., fortap_registering = .false.
  logical(c_bool), bind(c), public :: fortap_freeing, fortap_making, fortap_pointing
  logical, public :: fortap_is_intrinsic = .false. ! of fortap_current
  integer(c_int64_t), dimension(31), bind(c), public :: fortap_index, fortap_lower, fortap_upper
  integer(c_int64_t), dimension(31), bind(c), public :: fortap_box, fortap_first, fortap_last, fortap_step
  integer(c_int64_t), bind(c), public :: fortap_length
  type(c_ptr), bind(c), public :: fortap_address
  class(*), pointer, public :: fortap_current => null()

  class(*), pointer :: visited => null()

  ! An object of each registered type, to tell dynamic types by. Their data is never touched.
  type mold
    class(*), pointer :: object => null()
  end type
  type(mold), allocatable :: molds(:)
  integer :: mold_count = 0

  ! A local that is finalised after all others, and then writes the second savepoint.
  type fortap_ending
    type(c_ptr) :: frame = c_null_ptr
  contains
    final :: finish
  end type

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

    ! The last extent of an assumed-size array, for both savepoints.
    pure subroutine fortap_keep(name, extent) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: name
      integer(c_int64_t), value :: extent
    end subroutine

    pure subroutine fortap_begin(name) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: name
    end subroutine

    ! traits: the intrinsic type's name, then any of allocatable, pointer, argument, hidden,
    ! constant, any-rank, apart (cannot be made to alias) and extended: by fortap_keep, or
    ! by-owner, and then or-one if it has no owner.
    ! An assumed-rank dummy loses the lower bounds, hence `lower`.
    pure subroutine fortap_field(name, traits, data_kind, data, lower) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: name, traits
      type(*), intent(in) :: data(..)
      integer(c_int64_t), value :: data_kind
      integer(c_int64_t), intent(in), optional :: lower(*)
    end subroutine

    ! As fortap_field, for strings that the runtime may change or come back to.
    subroutine fortap_text(name, traits, data_kind, data, lower) bind(c, name='fortap_text_field')
      import
      character(len=*, kind=c_char), intent(in) :: name, traits
      type(*), target :: data(..)
      integer(c_int64_t), value :: data_kind
      integer(c_int64_t), intent(in), optional :: lower(*)
    end subroutine

    pure subroutine fortap_missing(name, reason, traits) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: name, reason
      character(len=*, kind=c_char), intent(in), optional :: traits
    end subroutine

    pure subroutine object(name, traits, type_name, lower, extent) bind(c, name='fortap_object_of')
      import
      character(len=*, kind=c_char), intent(in) :: name, traits, type_name
      integer(c_int64_t), intent(in), optional :: lower(:), extent(*)
    end subroutine

    pure subroutine element_at(element, bytes, dynamic_type) bind(c, name='fortap_element_at')
      import
      type(*), intent(in) :: element
      integer(c_int64_t), value :: bytes, dynamic_type
    end subroutine

    pure logical(c_bool) function fortap_probing() bind(c)
      import
    end function

    pure logical(c_bool) function wants_type() bind(c, name='fortap_wants_type')
      import
    end function

    logical(c_bool) function next(name, traits) bind(c, name='fortap_next_step')
      import
      character(len=*, kind=c_char), intent(in) :: name, traits
    end function

    subroutine fortap_parent(type_name) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: type_name
    end subroutine

    logical(c_bool) function only_boxing() bind(c, name='fortap_only_boxing')
      import
    end function

    subroutine type_address(name, visitor) bind(c, name='fortap_type_address')
      import
      character(len=*, kind=c_char), intent(in) :: name
      type(c_funptr), value :: visitor
    end subroutine

    subroutine link_address(name, generated) bind(c, name='fortap_link_address')
      import
      character(len=*, kind=c_char), intent(in) :: name
      type(c_funptr), value :: generated
    end subroutine

    subroutine fortap_plan(command) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: command
    end subroutine

    ! A plan calls one of these, unless its backend is the native one.
    subroutine fortap_use_netcdf() bind(c)
    end subroutine

    subroutine fortap_use_serialbox(calls) bind(c)
      import
      type(c_funptr), value :: calls
    end subroutine

    logical(c_bool) function fortap_saved_start(id) bind(c)
      import
      integer(c_int64_t), value :: id
    end function

    logical(c_bool) function fortap_saved_end(id) bind(c)
      import
      integer(c_int64_t), value :: id
    end function

    subroutine fortap_main(mark) bind(c)
      import
      character(kind=c_char), intent(in) :: mark(*)
    end subroutine

    logical(c_bool) function fortap_replays(routine) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: routine
    end function

    logical(c_bool) function fortap_replay_next() bind(c)
      import
    end function

    logical(c_bool) function fortap_restoring() bind(c)
      import
    end function

    logical(c_bool) function fortap_absent(name) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: name
    end function

    subroutine discard(data) bind(c, name='fortap_ignore')
      type(*), intent(in) :: data(..)
    end subroutine

    ! The number after RETURN, in a routine with so many alternate returns.
    pure subroutine fortap_returns(number, labels) bind(c)
      import
      integer(c_int64_t), value :: number, labels
    end subroutine

    pure subroutine fortap_commit() bind(c)
    end subroutine

    ! In place of fortap_begin, if fortap_commit_later follows.
    pure subroutine fortap_begin_later(name) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: name
    end subroutine

    pure subroutine hold_savepoint(frame) bind(c, name='fortap_hold_savepoint')
      import
      type(c_ptr), intent(out) :: frame
    end subroutine

    pure subroutine end_call(frame) bind(c, name='fortap_end_call')
      import
      type(c_ptr), intent(inout) :: frame
    end subroutine

    logical(c_bool) function procedure_at(name, holder) bind(c, name='fortap_procedure_at')
      import
      character(len=*, kind=c_char), intent(in) :: name
      type(*) :: holder
    end function

    pure subroutine fortap_meta_value(key, type_name, scalar) bind(c)
      import
      character(len=*, kind=c_char), intent(in) :: key, type_name
      type(*), intent(in) :: scalar(..)
    end subroutine
  end interface

contains

  ! The next three stand between generated code and C, because building C's descriptors at every
  ! call takes the compiler long.

  ! As fortap_text, for other types. gfortran would lose a deferred length on this way.
  recursive subroutine fortap_variable(name, traits, data_kind, data, lower)
    character(*), intent(in) :: name, traits
    integer(c_int64_t), value :: data_kind
    integer(c_int64_t), intent(in), optional :: lower(*)
    type(*), target :: data(..)
    call fortap_field(name, traits, data_kind, data, lower)
  end subroutine

  ! Data of derived type. While fortap_probing, pass the element at fortap_index.
  pure recursive subroutine fortap_object(name, traits, type_name, lower, extent)
    character(*), intent(in) :: name, traits, type_name
    integer(c_int64_t), intent(in), optional :: lower(:), extent(*)
    if (present(lower)) then
      call object(name, traits, type_name, lower, extent)
    else
      call object(name, traits, type_name)
    end if
  end subroutine

  ! Loops over an allocatable or a pointer: free, make or point it as told, then describe it.
  logical(c_bool) function fortap_next(name, traits)
    character(*), intent(in) :: name, traits
    fortap_next = next(name, traits)
  end function

  ! The holder's only component is a copy of a procedure pointer. True if it is to be copied back.
  logical(c_bool) function fortap_procedure(name, holder)
    character(*), intent(in) :: name
    type(*) :: holder
    fortap_procedure = procedure_at(name, holder)
  end function

  pure recursive subroutine fortap_commit_later(last)
    type(fortap_ending), intent(inout) :: last
    call hold_savepoint(last%frame)
  end subroutine

  pure recursive subroutine finish(last)
    type(fortap_ending), intent(inout) :: last
    call end_call(last%frame)
  end subroutine

  pure recursive subroutine fortap_mention(last)
    type(fortap_ending), intent(in) :: last
    if (c_associated(last%frame)) continue
  end subroutine

  pure recursive subroutine fortap_element(element)
    class(*), intent(in) :: element
    integer(c_int64_t) :: number, bytes

    number = 0
    bytes = storage_size(element, c_int64_t)/8
    if (wants_type()) then
      select type (element) ! as fortap_intrinsic_types numbers them
      type is (integer(int8))
        number = -1
      type is (integer(int16))
        number = -1
      type is (integer(int32))
        number = -1
      type is (integer(int64))
        number = -1
      type is (real(real32))
        number = -2
      type is (real(real64))
        number = -2
      type is (complex(real32))
        number = -3
      type is (complex(real64))
        number = -3
      type is (logical(c_bool))
        number = -4
      type is (logical(int32))
        number = -4
      type is (character(*))
        number = -5
        bytes = len(element) ! gfortran gives the storage size of one character
      class default
        do number = mold_count, 1, -1
          if (.not. associated(molds(number)%object)) cycle
          if (same_type_as(element, molds(number)%object)) exit
        end do
      end select
    end if
    call element_at(element, bytes, number)
  end subroutine

  ! As fortap_element, for data that the runtime may change or come back to.
  recursive subroutine fortap_part(element)
    class(*), target :: element
    call fortap_element(element)
  end subroutine

  ! The first thing that a type's visitor asks. False if only its object was wanted.
  logical(c_bool) function fortap_visiting(object)
    class(*), target, optional :: object
    if (present(object)) then
      fortap_current => object
      visited => object
    end if
    fortap_is_intrinsic = .false.
    fortap_visiting = .not. only_boxing()
  end function

  ! For an abstract parent's visitor. On its entry, gfortran 16 clears the type of fortap_current.
  function fortap_visited() result(object)
    class(*), pointer :: object
    object => visited
  end function

  subroutine fortap_type(name, visitor)
    character(*), intent(in) :: name
    external :: visitor
    nullify (fortap_current)
    call type_address(name, c_funloc(visitor))
  end subroutine

  subroutine keep_mold() bind(c, name='fortap_keep_mold')
    type(mold), allocatable :: more(:)

    if (.not. allocated(molds)) allocate (molds(16))
    if (mold_count == size(molds)) then
      allocate (more(2*mold_count))
      more(:mold_count) = molds
      call move_alloc(more, molds)
    end if
    mold_count = mold_count + 1
    if (associated(fortap_current)) molds(mold_count)%object => fortap_current
  end subroutine

  ! Makes fortap_current the intrinsic data at fortap_address, for the sake of class(*).
  subroutine box_intrinsic(number, bytes) bind(c, name='fortap_box_intrinsic')
    integer(c_int64_t), value :: number, bytes
    integer(int8), pointer :: i1
    integer(int16), pointer :: i2
    integer(int32), pointer :: i4
    integer(int64), pointer :: i8
    real(real32), pointer :: r4
    real(real64), pointer :: r8
    complex(real32), pointer :: c8
    complex(real64), pointer :: c16
    logical(c_bool), pointer :: l1
    logical(int32), pointer :: l4
    character(bytes), pointer :: text

    fortap_is_intrinsic = .true.
    select case (merge(500_c_int64_t, 100*number + bytes, number == 5))
    case (101); call c_f_pointer(fortap_address, i1); fortap_current => i1
    case (102); call c_f_pointer(fortap_address, i2); fortap_current => i2
    case (104); call c_f_pointer(fortap_address, i4); fortap_current => i4
    case (108); call c_f_pointer(fortap_address, i8); fortap_current => i8
    case (204); call c_f_pointer(fortap_address, r4); fortap_current => r4
    case (208); call c_f_pointer(fortap_address, r8); fortap_current => r8
    case (308); call c_f_pointer(fortap_address, c8); fortap_current => c8
    case (316); call c_f_pointer(fortap_address, c16); fortap_current => c16
    case (401); call c_f_pointer(fortap_address, l1); fortap_current => l1
    case (404); call c_f_pointer(fortap_address, l4); fortap_current => l4
    case (500); call c_f_pointer(fortap_address, text); fortap_current => text
    end select
  end subroutine

  subroutine fortap_link(name, generated)
    character(*), intent(in) :: name
    external :: generated
    call link_address(name, c_funloc(generated))
  end subroutine

  ! These keep the call of a pure function, whose result a replay has no use for. gfortran 16
  ! crashes on passing that result straight to C.
  subroutine fortap_discard_data(data)
    type(*), intent(in) :: data(..)
    call discard(data)
  end subroutine

  subroutine fortap_discard(object)
    class(*), intent(in) :: object(..)
    integer :: dimensions
    dimensions = rank(object)
    call discard(dimensions)
  end subroutine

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

! For routines in which a name of the user's hides one of these.
module fortap_intrinsics
  intrinsic :: allocated, associated, int, kind, lbound, merge, present, shape, size, storage_size
end module
