! Offers state of derived type to a captured routine, or writes the same with a stream write.
! Arguments: fields (60 arrays of 16 MiB), particles (1,000,000 small structures) or cells
! (100,000 with an allocatable each); plain or tapped; a factor for the count. Prints the seconds.
module state
  implicit none
  type field
    real(8), allocatable :: values(:)
  end type
  type particle
    real(8) :: position(3), velocity(3), mass
    integer :: id, cell
  end type
  type model
    type(field), allocatable :: fields(:)
    type(particle), allocatable :: particles(:)
  end type
contains
  subroutine offer(m, count)
    type(model), intent(in) :: m
    integer, intent(out) :: count
    count = size(m%fields)
  end subroutine

  ! gfortran would write a component element by element.
  subroutine put(unit, values, n)
    integer, intent(in) :: unit, n
    real(8), intent(in) :: values(n)
    write (unit) values
  end subroutine
end module

program main
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_loc
  use state
  implicit none
  type(model), target :: m
  real(8), pointer, contiguous :: raw(:)
  character(9) :: work, how, word
  integer(8) :: start, finish, rate
  integer :: i, unit, factor

  call get_command_argument(1, work)
  call get_command_argument(2, how)
  call get_command_argument(3, word)
  read (word, *) factor
  allocate (m%fields(factor*merge(60, merge(100000, 0, work == 'cells'), work == 'fields')))
  allocate (m%particles(factor*merge(1000000, 0, work == 'particles')))
  do i = 1, size(m%fields)
    allocate (m%fields(i)%values(merge(2*1024**2, 8, work == 'fields')))
    call random_number(m%fields(i)%values)
  end do
  do i = 1, size(m%particles)
    m%particles(i) = particle([1, 2, 3]*i, [4, 5, 6]*i, 7*i, i, -i)
  end do
  call system_clock(start, rate)
  if (how == 'plain') then
    open (newunit=unit, file='out/plain', access='stream')
    do i = 1, size(m%fields)
      call put(unit, m%fields(i)%values, size(m%fields(i)%values))
    end do
    if (size(m%particles) > 0) then
      call c_f_pointer(c_loc(m%particles), raw, [8*size(m%particles)])
      call put(unit, raw, size(raw))
    end if
    close (unit)
  else
    call offer(m, i)
  end if
  call system_clock(finish)
  print *, real(finish - start, 8)/rate
end program
