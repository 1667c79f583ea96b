module sample
  type node
    real :: weight(2)
    type(node), pointer :: next
  end type
  real, target :: table(3)
  real, pointer :: view(:)
contains
  subroutine step(x)
    integer :: calls = 0
    calls = calls + 1
    view = x
  end subroutine

  subroutine walk(list, total)
    type(node), intent(in), target :: list
    real, intent(out) :: total
    total = sum(list%weight) + table(1) + list%next%next%weight(1)
    call step(total)
  end subroutine
end module

program main
  use sample
  type(node), target :: a, b
  a = node([1, 2], b)
  b = node([3, 4], a)
  table = 0.5
  view => table(2:2)
  call walk(a, total)
end program
