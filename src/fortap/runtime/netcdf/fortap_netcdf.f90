! The calls of netcdf-fortran, for netcdf_sink.h. Each gives the library's status.
module fortap_netcdf
  use, intrinsic :: iso_c_binding, only: c_bool, c_char, c_int, c_null_char
  use netcdf
  implicit none
  private

contains

  function string(letters)
    character(kind=c_char), intent(in) :: letters(*)
    character(:), allocatable :: string
    integer :: length

    length = 0
    do while (letters(length + 1) /= c_null_char)
      length = length + 1
    end do
    allocate (character(length) :: string)
    string = transfer(letters(:length), string)
  end function

  integer(c_int) function create(path, file, group) bind(c, name='fortap_nc_create')
    character(kind=c_char), intent(in) :: path(*)
    integer(c_int), intent(out) :: file, group

    create = nf90_create(string(path), ior(nf90_netcdf4, nf90_noclobber), file)
    if (create == nf90_noerr) create = nf90_def_grp(file, '_fortap', group)
  end function

  ! A length of 0 makes it unlimited.
  integer(c_int) function dimension_named(file, name, length, id) bind(c, name='fortap_nc_dimension')
    integer(c_int), value :: file, length
    character(kind=c_char), intent(in) :: name(*)
    integer(c_int), intent(out) :: id

    dimension_named = nf90_def_dim(file, string(name), length, id)
  end function

  ! `type` is as fortap_value numbers them.
  integer(c_int) function define(file, name, type, rank, dimensions, chunk, id) bind(c, name='fortap_nc_define')
    integer(c_int), value :: file, type, rank
    character(kind=c_char), intent(in) :: name(*)
    integer(c_int), intent(in) :: dimensions(rank), chunk(rank)
    integer(c_int), intent(out) :: id
    integer, parameter :: types(9) = [nf90_byte, nf90_int, nf90_int64, nf90_float, nf90_double, &
                                      nf90_string, nf90_byte, nf90_short, nf90_char]

    define = nf90_def_var(file, string(name), types(type), dimensions, id, chunksizes=chunk)
    if (define /= nf90_noerr) return
    ! So that xarray shows a missing record as NaN. It would turn integers into reals for that.
    if (types(type) == nf90_float) define = nf90_put_att(file, id, '_FillValue', nf90_fill_float)
    if (types(type) == nf90_double) define = nf90_put_att(file, id, '_FillValue', nf90_fill_double)
  end function

  integer(c_int) function end_defining(file) bind(c, name='fortap_nc_end_defining')
    integer(c_int), value :: file

    end_defining = nf90_enddef(file)
  end function

  ! Each chunk is written once, and a cache for each of many variables would fill the memory.
  ! Until the variable is in the file, a size of 0 stands for the default.
  integer(c_int) function uncache(file, id) bind(c, name='fortap_nc_uncache')
    integer(c_int), value :: file, id
    integer, external :: nf_set_var_chunk_cache

    uncache = nf_set_var_chunk_cache(file, id, 0, 1, 100)
  end function

  integer(c_int) function annotate(file, id, rank, lower) bind(c, name='fortap_nc_lower_bounds')
    use, intrinsic :: iso_c_binding, only: c_int64_t
    integer(c_int), value :: file, id, rank
    integer(c_int64_t), intent(in) :: lower(rank)

    annotate = nf90_put_att(file, id, 'lower_bounds', lower)
  end function

  ! The bytes are taken to have the variable's type.
  integer(c_int) function put(file, id, start, count, bytes) bind(c, name='fortap_nc_put')
    integer(c_int), value :: file, id
    integer(c_int), intent(in) :: start(*), count(*)
    character(kind=c_char), intent(in) :: bytes(*)
    integer, external :: nf_put_vara

    put = nf_put_vara(file, id, start, count, bytes)
  end function

  integer(c_int) function hand_over(file, closing) bind(c, name='fortap_nc_flush')
    integer(c_int), value :: file
    logical(c_bool), value :: closing

    if (closing) then
      hand_over = nf90_close(file)
    else
      hand_over = nf90_sync(file)
    end if
  end function

  subroutine explain(status, text) bind(c, name='fortap_nc_explain')
    integer(c_int), value :: status
    character(kind=c_char), intent(out) :: text(81)

    text = transfer(trim(nf90_strerror(status))//repeat(c_null_char, 81), text, 81)
  end subroutine

end module
