! A warm spot spreads over a torus of triangles.
PROGRAM main
  USE mo_diffusion
  IMPLICIT NONE
  INTEGER, PARAMETER :: n = 12, nlev = 10
  TYPE(t_patch) :: patch
  REAL(wp) :: theta(2*n*n, nlev), kh(nlev)
  INTEGER :: i, j, jk, jstep

  CALL build_patch()
  DO jk = 1, nlev
    kh(jk) = 0.1_wp*jk
    DO j = 0, n - 1
      DO i = 0, n - 1
        theta(2*rhombus(i, j) + [1, 2], jk) = 280 + 10*EXP(-((i - 6)**2 + (j - 6)**2)/(2.0_wp + jk))
      END DO
    END DO
  END DO
  DO jstep = 1, 3
    CALL diffusion_run(patch, theta, kh, 0.03_wp, jstep)
  END DO

CONTAINS

  INTEGER FUNCTION rhombus(i, j)
    INTEGER, INTENT(IN) :: i, j
    rhombus = MODULO(i, n) + n*MODULO(j, n)
  END FUNCTION

  ! Each rhombus has two triangles, and the three edges of its first.
  SUBROUTINE build_patch()
    INTEGER :: r

    patch%nlev = nlev
    patch%n_cells = 2*n*n
    patch%n_edges = 3*n*n
    ALLOCATE (patch%edge_cells(3*n*n, 2), patch%cell_edges(2*n*n, 3), patch%geofac_div(2*n*n, 3))
    ALLOCATE (patch%inv_dual_edge_length(3*n*n), SOURCE=SQRT(3.0_wp))
    DO j = 0, n - 1
      DO i = 0, n - 1
        r = rhombus(i, j)
        patch%edge_cells(3*r + 1:3*r + 3, 1) = 2*r + 1
        patch%edge_cells(3*r + 1:3*r + 3, 2) = 2*[r, rhombus(i - 1, j), rhombus(i, j - 1)] + 2
        patch%cell_edges(2*r + 1, :) = 3*r + [1, 2, 3]
        patch%cell_edges(2*r + 2, :) = 3*[r, rhombus(i + 1, j), rhombus(i, j + 1)] + [1, 2, 3]
        patch%geofac_div(2*r + 1, :) = 4/SQRT(3.0_wp)
        patch%geofac_div(2*r + 2, :) = -4/SQRT(3.0_wp)
      END DO
    END DO
  END SUBROUTINE

END PROGRAM
