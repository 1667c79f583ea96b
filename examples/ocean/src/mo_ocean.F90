! A toy ocean with one of each thing that the manual speaks of.
module mo_ocean
  use mo_grid
  implicit none
contains

  subroutine relax(grid, u, jg, jstep, extra)
    type(t_grid), intent(in) :: grid
    real(wp), intent(inout) :: u(0:, -1:)
    integer, intent(in) :: jg, jstep
    real(wp), intent(in), optional :: extra
    real(wp) :: flux(0:ubound(u, 1), -1:ubound(u, 2))

    !$ser savepoint relax jg=jg step=jstep
    !$ser data u=u
    flux = (sum(u)/size(u) - u)/grid%area

    !$DSL START STENCIL(name=apply_flux; u=u(:,:); flux=flux(:,:); dt=dt)
    u = u + dt*flux
    !$DSL END STENCIL(name=apply_flux)

    if (present(extra)) u = u + extra
  end subroutine

  subroutine damp(x, n, jb)
    integer, intent(in) :: n, jb
    real(wp), intent(inout) :: x(*)
    x(:n) = x(:n)*(1 - 0.01_wp*abs(jb))
  end subroutine

end module
