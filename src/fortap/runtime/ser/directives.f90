! The state that expanded !$ser directives share.
module fortap_ser_directives
  use fortap_ser_core, only: as_double, fs_create_savepoint, fs_create_serializer, fs_destroy_savepoint, &
                             fs_destroy_serializer, fs_init, ser_drop_levels, ser_stop, t_savepoint, t_serializer
  implicit none
  private :: as_double, ser_drop_levels, ser_stop

  type(t_serializer) :: ppser_serializer, ppser_serializer_ref
  type(t_savepoint) :: ppser_savepoint
  logical :: ppser_initialized = .false., ppser_hasref = .false.
  integer :: ppser_intlength = 4, ppser_reallength = 4, ppser_mode = 0
  character(6) :: ppser_realtype = 'float'
  real :: ppser_zrperturb = 0
  integer, parameter :: ppser_mode_write = 0

contains

  ! Until ppser_finalize, a further call changes only the kind and the perturbation.
  subroutine ppser_initialize(directory, prefix, mode, directory_ref, prefix_ref, mpi_rank, rprecision, rperturb, &
                              realtype, archive, unique_id)
    character(*), intent(in) :: directory, prefix
    integer, intent(in), optional :: mode, mpi_rank, realtype
    character(*), intent(in), optional :: directory_ref, prefix_ref, archive
    class(*), intent(in), optional :: rprecision, rperturb
    logical, intent(in), optional :: unique_id

    if (.not. ppser_initialized) then
      call fs_init(unique_id)
      ppser_hasref = present(prefix_ref)
      if (ppser_hasref .and. present(directory_ref)) then
        call fs_create_serializer(directory_ref, with_rank(prefix_ref), 'r', ppser_serializer_ref, archive)
      else if (ppser_hasref) then
        call fs_create_serializer(directory, with_rank(prefix_ref), 'r', ppser_serializer_ref, archive)
      end if
      call fs_create_serializer(directory, with_rank(prefix), 'w', ppser_serializer, archive)
      call fs_create_savepoint('', ppser_savepoint)
      ppser_mode = ppser_mode_write
      if (present(mode)) ppser_mode = mode
    end if
    ppser_initialized = .true.
    ppser_reallength = 4
    if (present(realtype)) ppser_reallength = realtype
    ppser_realtype = merge('float ', 'double', ppser_reallength == 4)
    if (present(rprecision) .neqv. present(rperturb)) call ser_stop('`!$ser init` needs rprecision and rperturb together')
    ! A negative rperturb counts in units of rprecision.
    ppser_zrperturb = real(as_double(rperturb))
    if (ppser_zrperturb < 0) ppser_zrperturb = real(-as_double(rperturb)*as_double(rprecision))

  contains

    function with_rank(name)
      character(*), intent(in) :: name
      character(len(name) + 20) :: with_rank
      with_rank = name
      if (present(mpi_rank)) write (with_rank, '(2a, i0)') trim(name), '_rank', mpi_rank
    end function

  end subroutine

  subroutine ppser_finalize()
    if (.not. ppser_initialized) return
    call fs_destroy_savepoint(ppser_savepoint)
    call fs_destroy_serializer(ppser_serializer)
    if (ppser_hasref) call fs_destroy_serializer(ppser_serializer_ref)
    ppser_initialized = .false.
  end subroutine

  subroutine ppser_set_mode(mode)
    integer, intent(in) :: mode
    if (mode < 0 .or. mode > 2) call ser_stop('the mode must be write (0), read (1) or read-perturb (2)')
    ppser_mode = mode
  end subroutine

  recursive integer function ppser_get_mode()
    ppser_get_mode = ppser_mode
  end function

  subroutine finalize_kbuff()
    use, intrinsic :: iso_c_binding, only: c_null_ptr
    call ser_drop_levels(c_null_ptr)
  end subroutine

end module
