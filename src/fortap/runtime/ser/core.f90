! The part of m_serialize that is the same for every type, and the way to the C behind it.
module fortap_ser_core
  use, intrinsic :: iso_c_binding, only: c_bool, c_char, c_double, c_float, c_int, c_int64_t, c_null_ptr, c_ptr
  implicit none
  private :: c_bool, c_char, c_double, c_float, c_int, c_int64_t, c_null_ptr, c_ptr, axes, numbers_savepoints
  private :: require_shape

  type t_serializer
    type(c_ptr) :: serializer_ptr = c_null_ptr
  end type

  type t_savepoint
    type(c_ptr) :: savepoint_ptr = c_null_ptr ! only so that code which names it compiles
    character(256) :: savepoint_name = ''
    integer(c_int64_t) :: state(2052) = 0 ! ser_savepoint in ser.h
  end type

  character, parameter :: axes(4) = ['i', 'j', 'k', 'l']
  logical :: numbers_savepoints = .false.

  interface
    type(c_ptr) function ser_open(directory, prefix, mode) bind(c, name='fortap_ser_open')
      import
      character(len=*, kind=c_char), intent(in) :: directory, prefix
      integer(c_int), value :: mode
    end function

    subroutine ser_close(serializer) bind(c, name='fortap_ser_close')
      import
      type(c_ptr), value :: serializer
    end subroutine

    integer(c_int) function ser_mode(serializer) bind(c, name='fortap_ser_mode')
      import
      type(c_ptr), value :: serializer
    end function

    subroutine ser_savepoint(savepoint, name, is_numbered) bind(c, name='fortap_ser_savepoint')
      import
      integer(c_int64_t) :: savepoint(*)
      character(len=*, kind=c_char), intent(in) :: name
      logical(c_bool), value :: is_numbered
    end subroutine

    subroutine ser_label(savepoint, key, type, data) bind(c, name='fortap_ser_label')
      import
      integer(c_int64_t) :: savepoint(*)
      character(len=*, kind=c_char), intent(in) :: key, type
      type(*), intent(in) :: data(..)
    end subroutine

    subroutine ser_labelled(savepoint, key, type, data) bind(c, name='fortap_ser_labelled')
      import
      integer(c_int64_t) :: savepoint(*)
      character(len=*, kind=c_char), intent(in) :: key, type
      type(*), target :: data(..)
    end subroutine

    subroutine ser_inform(serializer, field, key, type, data) bind(c, name='fortap_ser_inform')
      import
      type(c_ptr), value :: serializer
      character(len=*, kind=c_char), intent(in) :: field, key, type
      type(*), intent(in) :: data(..)
    end subroutine

    logical(c_bool) function ser_info(serializer, field, key, type, data, may_lack) bind(c, name='fortap_ser_info')
      import
      type(c_ptr), value :: serializer
      character(len=*, kind=c_char), intent(in) :: field, key, type
      type(*), target :: data(..)
      logical(c_bool), value :: may_lack
    end function

    subroutine ser_write(serializer, savepoint, name, type, data) bind(c, name='fortap_ser_write')
      import
      type(c_ptr), value :: serializer
      integer(c_int64_t), intent(in) :: savepoint(*)
      character(len=*, kind=c_char), intent(in) :: name, type
      type(*), intent(in) :: data(..)
    end subroutine

    subroutine ser_read(serializer, savepoint, name, type, data, noise) bind(c, name='fortap_ser_read')
      import
      type(c_ptr), value :: serializer
      integer(c_int64_t), intent(in) :: savepoint(*)
      character(len=*, kind=c_char), intent(in) :: name, type
      type(*), target :: data(..)
      real(c_double), value :: noise
    end subroutine

    subroutine ser_level(serializer, savepoint, name, type, data, k, levels, mode) bind(c, name='fortap_ser_level')
      import
      type(c_ptr), value :: serializer
      integer(c_int64_t), intent(in) :: savepoint(*)
      character(len=*, kind=c_char), intent(in) :: name, type
      type(*), intent(in) :: data(..)
      integer(c_int), value :: k, levels, mode
    end subroutine

    subroutine ser_drop_levels(serializer) bind(c, name='fortap_ser_drop_levels')
      import
      type(c_ptr), value :: serializer
    end subroutine

    integer(c_int) function ser_shape(serializer, name, extents) bind(c, name='fortap_ser_shape')
      import
      type(c_ptr), value :: serializer
      character(len=*, kind=c_char), intent(in) :: name
      integer(c_int), intent(out) :: extents(4)
    end function

    subroutine ser_switch(on) bind(c, name='fortap_ser_switch')
      import
      integer(c_int), value :: on
    end subroutine

    logical(c_bool) function ser_is_on() bind(c, name='fortap_ser_is_on')
      import
    end function

    subroutine ser_verbosity(level) bind(c, name='fortap_ser_verbosity')
      import
      integer(c_int), value :: level
    end subroutine

    subroutine ser_stop(cause) bind(c, name='fortap_ser_stop')
      import
      character(len=*, kind=c_char), intent(in) :: cause
    end subroutine
  end interface

contains

  subroutine fs_init(enable_unique_savepoint_id)
    logical, intent(in), optional :: enable_unique_savepoint_id
    numbers_savepoints = .false.
    if (present(enable_unique_savepoint_id)) numbers_savepoints = enable_unique_savepoint_id
  end subroutine

  subroutine fs_option(verbosity)
    integer, intent(in) :: verbosity
    call ser_verbosity(verbosity)
  end subroutine

  ! Whichever archive is asked for, the capture is native, and a reference says what it is.
  subroutine fs_create_serializer(directory, prefix, mode, serializer, opt_archive)
    character(*), intent(in) :: directory, prefix
    character, intent(in) :: mode
    type(t_serializer), intent(out) :: serializer
    character(*), intent(in), optional :: opt_archive
    if (present(opt_archive)) continue
    serializer%serializer_ptr = ser_open(directory, prefix, iachar(mode))
  end subroutine

  subroutine fs_destroy_serializer(serializer)
    type(t_serializer), intent(inout) :: serializer
    call ser_close(serializer%serializer_ptr)
    serializer = t_serializer()
  end subroutine

  character function fs_serializer_openmode(serializer)
    type(t_serializer), intent(in) :: serializer
    fs_serializer_openmode = achar(ser_mode(serializer%serializer_ptr))
  end function

  subroutine fs_print_debuginfo(serializer)
    type(t_serializer), intent(in) :: serializer
    print '(3a)', 'A serializer of fortap in mode ', fs_serializer_openmode(serializer), '; `fortap ls` lists its contents.'
  end subroutine

  recursive subroutine fs_create_savepoint(savepointname, savepoint)
    character(*), intent(in) :: savepointname
    type(t_savepoint), intent(inout) :: savepoint
    call ser_savepoint(savepoint%state, savepointname, logical(numbers_savepoints, c_bool))
    savepoint%savepoint_name = savepointname
  end subroutine

  subroutine fs_destroy_savepoint(savepoint)
    type(t_savepoint), intent(inout) :: savepoint
    savepoint%state(1) = 0
    savepoint%savepoint_name = ''
  end subroutine

  subroutine fs_enable_serialization()
    call ser_switch(1)
  end subroutine

  subroutine fs_disable_serialization()
    call ser_switch(0)
  end subroutine

  recursive logical function fs_is_serialization_on()
    fs_is_serialization_on = ser_is_on()
  end function

  recursive subroutine add_halos(serializer, fieldname, minus, plus)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: fieldname
    integer, intent(in), optional :: minus(:), plus(:)
    if (present(minus)) call add_for_axes(serializer, fieldname, 'minushalosize', minus)
    if (present(plus)) call add_for_axes(serializer, fieldname, 'plushalosize', plus)
  end subroutine

  recursive subroutine add_for_axes(serializer, fieldname, key, values)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: fieldname, key
    integer, intent(in) :: values(:)
    integer :: d
    do d = 1, min(size(values), 4)
      call ser_inform(serializer%serializer_ptr, fieldname, '__'//axes(d)//key, 'integer', values(d))
    end do
  end subroutine

  function given_for_axes(serializer, fieldname, key) result(values)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: fieldname, key
    integer :: values(4), d
    do d = 1, 4
      if (.not. ser_info(serializer%serializer_ptr, fieldname, '__'//axes(d)//key, 'integer', values(d), .true._c_bool)) &
        values(d) = 0
    end do
  end function

  ! Each write brings its own type and shape, so this is only metadata.
  subroutine fs_register_field(serializer, fieldname, data_type, bytes_per_element, isize, jsize, ksize, lsize, &
                               iminushalo, iplushalo, jminushalo, jplushalo, kminushalo, kplushalo, lminushalo, lplushalo)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: fieldname, data_type
    integer, intent(in) :: bytes_per_element, isize, jsize, ksize, lsize
    integer, intent(in) :: iminushalo, iplushalo, jminushalo, jplushalo, kminushalo, kplushalo, lminushalo, lplushalo
    call ser_inform(serializer%serializer_ptr, fieldname, '__elementtype', 'character', data_type)
    call ser_inform(serializer%serializer_ptr, fieldname, '__bytesperelement', 'integer', bytes_per_element)
    call add_for_axes(serializer, fieldname, 'size', [isize, jsize, ksize, lsize])
    call add_halos(serializer, fieldname, [iminushalo, jminushalo, kminushalo, lminushalo], &
                   [iplushalo, jplushalo, kplushalo, lplushalo])
  end subroutine

  ! As the field was last written, or else registered. The rank is -1 if it was neither.
  subroutine find_shape(serializer, fieldname, extents, field_rank)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: fieldname
    integer, intent(out) :: extents(4), field_rank
    field_rank = ser_shape(serializer%serializer_ptr, fieldname, extents)
    if (field_rank >= 0) return
    extents = given_for_axes(serializer, fieldname, 'size')
    if (any(extents > 0)) field_rank = count(extents > 0)
  end subroutine

  subroutine require_shape(serializer, fieldname, extents, field_rank)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: fieldname
    integer, intent(out) :: extents(4), field_rank
    call find_shape(serializer, fieldname, extents, field_rank)
    if (field_rank < 0) call ser_stop('the serializer has no field '//fieldname)
  end subroutine

  logical function fs_field_exists(serializer, fieldname)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: fieldname
    integer :: extents(4), field_rank
    call find_shape(serializer, fieldname, extents, field_rank)
    fs_field_exists = field_rank >= 0
  end function

  function fs_get_size(serializer, fieldname) result(extents)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: fieldname
    integer :: extents(4), field_rank
    call require_shape(serializer, fieldname, extents, field_rank)
  end function

  integer function fs_get_rank(serializer, fieldname)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: fieldname
    integer :: extents(4)
    call require_shape(serializer, fieldname, extents, fs_get_rank)
  end function

  integer function fs_get_total_size(serializer, fieldname)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: fieldname
    integer :: extents(4), field_rank
    call require_shape(serializer, fieldname, extents, field_rank)
    fs_get_total_size = product(extents(:min(field_rank, 4)))
  end function

  function fs_get_halos(serializer, fieldname) result(halos)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: fieldname
    integer :: halos(8)
    if (.not. fs_field_exists(serializer, fieldname)) call ser_stop('the serializer has no field '//fieldname)
    halos(1::2) = given_for_axes(serializer, fieldname, 'minushalosize')
    halos(2::2) = given_for_axes(serializer, fieldname, 'plushalosize')
  end function

  ! The program's default real need not be the one that this was compiled with.
  recursive real(c_double) function as_double(number)
    class(*), intent(in), optional :: number
    as_double = 0
    if (.not. present(number)) return
    select type (number)
    type is (real(c_float))
      as_double = number
    type is (real(c_double))
      as_double = number
    class default
      call ser_stop('a perturbation must be a real number')
    end select
  end function

  integer function fs_boolsize()
    fs_boolsize = 1
  end function

  integer function fs_intsize()
    fs_intsize = 4
  end function

  integer function fs_longsize()
    fs_longsize = 8
  end function

  integer function fs_floatsize()
    fs_floatsize = 4
  end function

  integer function fs_doublesize()
    fs_doublesize = 8
  end function

end module
