! The procedures that exist for each type. FIELD declares it and TYPE_NAME names it.
  use, intrinsic :: iso_c_binding, only: c_bool, c_double
  use, intrinsic :: iso_fortran_env, only: int8, int16, int32, int64, real32, real64
  use fortap_ser_core
  implicit none
  private
  public :: fs_write_field, fs_read_field, fs_write_kbuff

  interface fs_write_field
    module procedure write_field
  end interface
  interface fs_read_field
    module procedure read_field
  end interface
  interface fs_write_kbuff
    module procedure write_level
  end interface

#ifndef NO_METADATA
  public :: fs_add_serializer_metainfo, fs_add_field_metainfo, fs_add_savepoint_metainfo
  public :: fs_get_serializer_metainfo, fs_get_field_metainfo, fs_get_savepoint_metainfo

  interface fs_add_serializer_metainfo
    module procedure add_to_serializer
  end interface
  interface fs_add_field_metainfo
    module procedure add_to_field
  end interface
  interface fs_add_savepoint_metainfo
    module procedure add_to_savepoint
  end interface
  interface fs_get_serializer_metainfo
    module procedure get_from_serializer
  end interface
  interface fs_get_field_metainfo
    module procedure get_from_field
  end interface
  interface fs_get_savepoint_metainfo
    module procedure get_from_savepoint
  end interface
#endif

contains

  recursive subroutine write_field(serializer, savepoint, fieldname, field, minushalos, plushalos)
    type(t_serializer), intent(in) :: serializer
    type(t_savepoint), intent(in) :: savepoint
    character(*), intent(in) :: fieldname
    FIELD, intent(in) :: field(..)
    integer, intent(in), optional :: minushalos(:), plushalos(:)
    if (fs_is_serialization_on()) call add_halos(serializer, fieldname, minushalos, plushalos)
    call ser_write(serializer%serializer_ptr, savepoint%state, fieldname, TYPE_NAME, field)
  end subroutine

  ! The field has no INTENT, so that the read branch of a directive compiles whatever it names.
  recursive subroutine read_field(serializer, savepoint, fieldname, field, rperturb)
    type(t_serializer), intent(in) :: serializer
    type(t_savepoint), intent(in) :: savepoint
    character(*), intent(in) :: fieldname
    FIELD, target :: field(..)
    class(*), intent(in), optional :: rperturb
    call ser_read(serializer%serializer_ptr, savepoint%state, fieldname, TYPE_NAME, field, as_double(rperturb))
  end subroutine

  recursive subroutine write_level(serializer, savepoint, fieldname, field, k, k_size, mode, minushalos, plushalos)
    type(t_serializer), intent(in) :: serializer
    type(t_savepoint), intent(in) :: savepoint
    character(*), intent(in) :: fieldname
    FIELD, intent(in) :: field(..)
    integer, intent(in) :: k, k_size, mode
    integer, intent(in), optional :: minushalos(:), plushalos(:)
    if (fs_is_serialization_on()) call add_halos(serializer, fieldname, minushalos, plushalos)
    call ser_level(serializer%serializer_ptr, savepoint%state, fieldname, TYPE_NAME, field, k, k_size, mode)
  end subroutine

#ifndef NO_METADATA
  recursive subroutine add_to_serializer(serializer, key, val)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: key
    FIELD, intent(in) :: val
    call add_to_field(serializer, '', key, val)
  end subroutine

  recursive subroutine add_to_field(serializer, fieldname, key, val)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: fieldname, key
    FIELD, intent(in) :: val
    call ser_inform(serializer%serializer_ptr, fieldname, key, TYPE_NAME, val)
  end subroutine

  recursive subroutine add_to_savepoint(savepoint, key, val)
    type(t_savepoint) :: savepoint ! with no INTENT, as Serialbox takes it for INTENT(IN)
    character(*), intent(in) :: key
    FIELD, intent(in) :: val
    call ser_label(savepoint%state, key, TYPE_NAME, val)
  end subroutine

  recursive subroutine get_from_serializer(serializer, key, val)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: key
    FIELD, intent(out) :: val
    call get_from_field(serializer, '', key, val)
  end subroutine

  recursive subroutine get_from_field(serializer, fieldname, key, val)
    type(t_serializer), intent(in) :: serializer
    character(*), intent(in) :: fieldname, key
    FIELD, intent(out) :: val
    logical(c_bool) :: found
    found = ser_info(serializer%serializer_ptr, fieldname, key, TYPE_NAME, val, .false._c_bool)
  end subroutine

  recursive subroutine get_from_savepoint(savepoint, key, val)
    type(t_savepoint), intent(in) :: savepoint
    character(*), intent(in) :: key
    FIELD, intent(out) :: val
    call ser_labelled(savepoint%state, key, TYPE_NAME, val)
  end subroutine
#endif
#undef FIELD
#undef TYPE_NAME
#undef NO_METADATA
