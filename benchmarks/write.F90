! write COUNT BYTES STRIDE TIMES: offers COUNT distinct fields, each TIMES times, and prints
! the seconds and the extra MiB that took.
! PLAIN writes a stream file, SERIALBOX and NETCDF call those libraries, and
! otherwise `offer` is left for fortap to capture.
module fields
#ifdef SERIALBOX
  use m_serialize
#endif
#ifdef NETCDF
  use netcdf
#endif
  implicit none
#ifdef SERIALBOX
  type(t_serializer) :: serializer
  type(t_savepoint) :: savepoint
#endif
  integer :: unit
contains
  subroutine offer(a, b, c, d)
    real(8), intent(in), target :: a(:), b(:), c(:), d(:)
#if defined(PLAIN)
    write (unit) a, b, c, d
#elif defined(SERIALBOX)
    integer, save :: calls = 0
    calls = calls + 1
    call fs_create_savepoint('offer_in', savepoint)
    call fs_add_savepoint_metainfo(savepoint, 'call', calls)
    call fs_write_field(serializer, savepoint, 'a', a)
    call fs_write_field(serializer, savepoint, 'b', b)
    call fs_write_field(serializer, savepoint, 'c', c)
    call fs_write_field(serializer, savepoint, 'd', d)
#elif defined(NETCDF)
    integer, save :: calls = 0, axes(2), ids(4)
    integer :: i
    if (calls == 0) then
      call check(nf90_def_dim(unit, 'i', size(a), axes(1)))
      call check(nf90_def_dim(unit, 'call', nf90_unlimited, axes(2)))
      do i = 1, 4
        call check(nf90_def_var(unit, achar(96 + i), nf90_double, axes, ids(i)))
      end do
    end if
    calls = calls + 1
    call check(nf90_put_var(unit, ids(1), a, [1, calls]))
    call check(nf90_put_var(unit, ids(2), b, [1, calls]))
    call check(nf90_put_var(unit, ids(3), c, [1, calls]))
    call check(nf90_put_var(unit, ids(4), d, [1, calls]))
#endif
  end subroutine

  subroutine check(status)
    integer, intent(in) :: status
    if (status /= 0) error stop
  end subroutine
end module

program write_fields
  use fields
  implicit none
  real(8), allocatable :: x(:, :)
  integer :: given(4), i, j, k, before
  integer(8) :: start, finish, rate
  character(20) :: word

  do i = 1, 4
    call get_command_argument(i, word)
    read (word, *) given(i)
  end do
  associate (count => given(1), stride => given(3), times => given(4))
    ! Many small fields share 64 columns, as a model's arrays are reused from step to step.
    allocate (x(given(2)/8*stride, min(count, 64)))
    call random_number(x)
    ! A virtual machine is slow to hand out memory that has lain free. Using and freeing
    ! some just before keeps that out of the figures.
    open (20, file='warm', access='stream')
    do i = 0, count, size(x, 2)
      write (20) x
    end do
    close (20, status='delete')
    call reset_peak_memory()
    before = peak_memory()
    call system_clock(start, rate)
#if defined(PLAIN)
    open (newunit=unit, file='out/plain', access='stream')
#elif defined(SERIALBOX)
    call fs_create_serializer('out', 'field', 'w', serializer)
#elif defined(NETCDF)
    call check(nf90_create('out/plain.nc', nf90_netcdf4, unit))
#endif
    do i = 0, count - 1, 4
      k = mod(i, size(x, 2))
      x(1, k + 1:k + 4) = i
      do j = 1, times
        call offer(x(::stride, k + 1), x(::stride, k + 2), x(::stride, k + 3), x(::stride, k + 4))
      end do
    end do
  end associate
#if defined(PLAIN)
  close (unit)
#elif defined(SERIALBOX)
  call fs_destroy_serializer(serializer)
#elif defined(NETCDF)
  call check(nf90_close(unit))
#endif
  call system_clock(finish)
  print *, real(finish - start, 8)/rate, (peak_memory() - before)/1024.

contains

  subroutine reset_peak_memory()
    open (20, file='/proc/self/clear_refs', action='write')
    write (20, '(a)') '5'
    close (20)
  end subroutine

  integer function peak_memory() result(kib)
    character(80) :: line
    open (20, file='/proc/self/status', action='read')
    line = ''
    do while (line(:6) /= 'VmHWM:')
      read (20, '(a)') line
    end do
    close (20)
    read (line(7:), *) kib
  end function
end program
