! Heat in a cube: heat3d [POINTS_ALONG_AN_EDGE [STEPS]]
! A later run goes on from the file that an earlier one left.
program heat3d
  implicit none
  real(8), allocatable :: u(:, :, :), next(:, :, :)
!HPF$ OUT-OF-CORE u ('HEAT'), next
  integer :: n, steps, step, unit
  logical :: restarts

  n = argument(1, 400)
  steps = argument(2, 4)
  inquire (file='HEAT.metadata', exist=restarts)
#ifndef IN_CORE
  open (newunit=unit, file='HEAT', status=merge('OLDPERSISTENT', 'NEWPERSISTENT', restarts))
#endif
  allocate (u(n, n, n), next(2:n - 1, 2:n - 1, 2:n - 1))
  if (.not. restarts) then
    u = 0
    u(n/4:n/2, n/4:n/2, n/4:n/2) = 100
  end if

  do step = 1, steps
    next = (u(:n - 2, 2:n - 1, 2:n - 1) + u(3:, 2:n - 1, 2:n - 1) &
            + u(2:n - 1, :n - 2, 2:n - 1) + u(2:n - 1, 3:, 2:n - 1) &
            + u(2:n - 1, 2:n - 1, :n - 2) + u(2:n - 1, 2:n - 1, 3:))/6
    u(2:n - 1, 2:n - 1, 2:n - 1) = next
  end do
  print '(a, 2es24.16)', 'heat and its square:', sum(u), sum(u**2)

contains

  integer function argument(position, default)
    integer, intent(in) :: position, default
    character(20) :: word
    call get_command_argument(position, word)
    argument = default
    if (word /= '') read (word, *) argument
  end function

end program
