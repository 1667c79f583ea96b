program main
  use mo_ocean
  implicit none
  type(t_grid) :: grid
  real(wp), allocatable :: u(:, :, :)
  integer :: i, jb, jg, jstep

  !$ser init directory='ser_data' prefix='ocean'
  allocate (grid%area(4, 3), source=1e4_wp)
  allocate (u(0:3, -1:1, 2), source=reshape([(sqrt(real(i, wp)), i=1, 24)], [4, 3, 2]))
  do jstep = 1, 3
    do jg = 1, 2
      call relax(grid, u(:, :, jg), jg, jstep)
    end do
  end do
  !$omp parallel do
  do jb = -1, 1
    call damp(u(:, jb, 1), 4, jb)
  end do
  print '(a, f12.8)', 'total', sum(u)
  !$ser cleanup
end program
