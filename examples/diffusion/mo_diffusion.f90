! Horizontal diffusion of temperature on a triangular grid, laid out as ICON's granules are.
MODULE mo_diffusion
  IMPLICIT NONE
  PRIVATE
  PUBLIC :: wp, t_patch, diffusion_run

  INTEGER, PARAMETER :: wp = SELECTED_REAL_KIND(12, 307)

  TYPE t_patch
    INTEGER :: nlev, n_cells, n_edges
    INTEGER, ALLOCATABLE :: edge_cells(:, :), cell_edges(:, :)
    REAL(wp), ALLOCATABLE :: inv_dual_edge_length(:), geofac_div(:, :)
  END TYPE

CONTAINS

  SUBROUTINE diffusion_run(p_patch, theta, kh, dtime, jstep)
    TYPE(t_patch), INTENT(IN) :: p_patch
    REAL(wp), INTENT(INOUT) :: theta(:, :)
    REAL(wp), INTENT(IN) :: kh(:), dtime
    INTEGER, INTENT(IN) :: jstep
    REAL(wp) :: z_flux(p_patch%n_edges, p_patch%nlev)
    INTEGER :: je, jc, jk

    z_flux = 0

    !$DSL START STENCIL(name=compute_flux; theta=theta(:,:); kh=kh(:); &
    !$DSL       inv_dual_edge_length=p_patch%inv_dual_edge_length(:); z_flux=z_flux(:,:); &
    !$DSL       horizontal_lower=1; horizontal_upper=p_patch%n_edges; &
    !$DSL       vertical_lower=2; vertical_upper=p_patch%nlev)
    !$OMP PARALLEL DO PRIVATE(je)
    DO jk = 2, p_patch%nlev
      DO je = 1, p_patch%n_edges
        z_flux(je, jk) = kh(jk)*p_patch%inv_dual_edge_length(je) &
                         *(theta(p_patch%edge_cells(je, 2), jk) - theta(p_patch%edge_cells(je, 1), jk))
      END DO
    END DO
    !$DSL END STENCIL(name=compute_flux)

    !$DSL START STENCIL(name=apply_flux; z_flux=z_flux(:,:); geofac_div=p_patch%geofac_div(:,:); &
    !$DSL       dtime=dtime; theta=theta(:,:); theta_rel_tol=1e-14_wp; &
    !$DSL       horizontal_lower=1; horizontal_upper=p_patch%n_cells; &
    !$DSL       vertical_lower=2; vertical_upper=p_patch%nlev)
    !$OMP PARALLEL DO PRIVATE(jc)
    DO jk = 2, p_patch%nlev
      DO jc = 1, p_patch%n_cells
        theta(jc, jk) = theta(jc, jk) + dtime*SUM(p_patch%geofac_div(jc, :)*z_flux(p_patch%cell_edges(jc, :), jk))
      END DO
    END DO
    !$DSL END STENCIL(name=apply_flux)

    PRINT '(A, I2, A, F10.6)', 'step', jstep, ': largest theta', MAXVAL(theta(:, 2:))
  END SUBROUTINE

END MODULE
