! Prints the nanoseconds for one call of `hot`, on each thread.
program hot_loop
  implicit none
  integer, parameter :: calls = 100000000
  integer(8) :: start, finish, rate
  real(8) :: x(64)
  integer :: i

  call system_clock(start, rate)
  !$omp parallel private(x)
  x = 0
  do i = 1, calls
    call hot(1 + iand(i, 1), x)
  end do
  !$omp end parallel
  call system_clock(finish)
  print *, 1d9*(finish - start)/rate/calls
end program
