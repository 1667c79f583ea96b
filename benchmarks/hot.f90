subroutine hot(jg, x)
  integer, intent(in) :: jg
  real(8), intent(inout) :: x(64)
  x(jg) = jg
end subroutine
