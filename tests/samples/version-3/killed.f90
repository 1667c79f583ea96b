! fortap run killed.f90 --routine step --backend netcdf --calls all
! capture/run-1/capture.nc and its journal are kept as killed.nc, with the first 64 bytes cleared.
subroutine step(u, label)
  real, intent(inout) :: u(300)
  character(3), intent(in) :: label
  u = u + 1
end subroutine

real :: u(300) = 0
call step(u, 'sea')
call step(u, 'ice')
call kill(getpid(), 9)
end
