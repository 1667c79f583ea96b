subroutine step(u, n)
  integer, intent(in) :: u(16400)
  integer, intent(inout) :: n
  n = maxval(u)
end subroutine

program sample
  integer :: n = 0
  call step([(i, i=1, 16400)], n)
end program
