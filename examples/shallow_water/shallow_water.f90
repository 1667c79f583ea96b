! The shallow-water equations on a doubly periodic, staggered grid, stepped forward-backward.
! Fields have one halo cell on each side.
module shallow_water
  use, intrinsic :: iso_fortran_env, only: wp => real64
  implicit none
  private
  public :: wp, advance, fill_halo

  real(wp), parameter :: gravity = 9.81_wp

contains

  subroutine advance(dt, dx, h, u, v, courant)
    real(wp), intent(in) :: dt, dx
    real(wp), intent(inout) :: h(0:, 0:) ! depth at cell centres
    real(wp), intent(inout) :: u(0:, 0:), v(0:, 0:) ! velocity at east and north faces
    real(wp), intent(out) :: courant
    real(wp) :: east(0:ubound(h, 1) - 1, ubound(h, 2) - 1)
    real(wp) :: north(ubound(h, 1) - 1, 0:ubound(h, 2) - 1)
    integer :: nx, ny

    nx = ubound(h, 1) - 1
    ny = ubound(h, 2) - 1
    courant = sqrt(gravity*maxval(h))*dt/dx
    if (courant > 0.7_wp) return

    u(1:nx, 1:ny) = u(1:nx, 1:ny) - gravity*dt/dx*(h(2:nx + 1, 1:ny) - h(1:nx, 1:ny))
    v(1:nx, 1:ny) = v(1:nx, 1:ny) - gravity*dt/dx*(h(1:nx, 2:ny + 1) - h(1:nx, 1:ny))
    call fill_halo(u)
    call fill_halo(v)

    east = u(0:nx, 1:ny)*0.5_wp*(h(0:nx, 1:ny) + h(1:nx + 1, 1:ny))
    north = v(1:nx, 0:ny)*0.5_wp*(h(1:nx, 0:ny) + h(1:nx, 1:ny + 1))
    h(1:nx, 1:ny) = h(1:nx, 1:ny) &
                    - dt/dx*((east(1:nx, :) - east(0:nx - 1, :)) + (north(:, 1:ny) - north(:, 0:ny - 1)))
    call fill_halo(h)
  end subroutine

  subroutine fill_halo(field)
    real(wp), intent(inout) :: field(0:, 0:)
    integer :: nx, ny

    nx = ubound(field, 1) - 1
    ny = ubound(field, 2) - 1
    field(0, :) = field(nx, :)
    field(nx + 1, :) = field(1, :)
    field(:, 0) = field(:, ny)
    field(:, ny + 1) = field(:, 1)
  end subroutine

end module
