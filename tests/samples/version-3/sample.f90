subroutine step(z, label, on, big)
  complex, intent(in) :: z(0:1)
  character(*), intent(in) :: label
  logical, intent(in) :: on
  integer(8), intent(in) :: big
  !$ser savepoint step_in big=big
  !$ser data z=z label=label
  !$ser savepoint step_in big=big
  !$ser data on=on
end subroutine

program sample
  !$ser init directory='ser' prefix='sample'
  !$ser metainfo model='sample'
  call step([(1., 2.), (1., 2.)], 'sea', .true., 5000000000_8)
end program
