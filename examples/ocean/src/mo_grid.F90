module mo_grid
  implicit none
  integer, parameter :: wp = kind(1d0)

  type t_grid
    real(wp), allocatable :: area(:, :), depth(:, :)
  end type

  real(wp) :: dt = 600
end module
