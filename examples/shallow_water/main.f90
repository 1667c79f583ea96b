! A hump of water collapses into a ring of waves.
program main
  use shallow_water, only: wp, advance, fill_halo
  implicit none
  integer, parameter :: n = 64, steps = 60
  real(wp), parameter :: dx = 100, dt = 3
  real(wp) :: h(0:n + 1, 0:n + 1), u(0:n + 1, 0:n + 1), v(0:n + 1, 0:n + 1), courant
  integer :: i, j, step

  do concurrent(i=0:n + 1, j=0:n + 1)
    h(i, j) = 10 + exp(-((i - 32.5_wp)**2 + (j - 32.5_wp)**2)/20)
  end do
  call fill_halo(h)
  u = 0
  v = 0

  do step = 1, steps
    call advance(dt, dx, h, u, v, courant)
    if (courant > 0.7_wp) error stop 'the time step is too long'
    if (mod(step, 20) == 0) print '(a, i3, a, f9.5)', 'step', step, '   highest wave', maxval(h) - 10
  end do
end program
