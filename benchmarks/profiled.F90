! Work for the memory profiler: profiled stencil|calls|lookups COUNT
! EDGE is the stencil's size, and LIVE the number of arrays for the lookups.
module work
  implicit none
  type cell
    real(8), allocatable :: v(:)
  end type
contains
  subroutine sweep(u, v, weight, n)
    integer, intent(in) :: n
    real(8), intent(in) :: u(n, n, n), weight(n, n, n)
    real(8), intent(inout) :: v(n, n, n)
    integer :: i, j, k
    do k = 2, n - 1
      do j = 2, n - 1
        do i = 2, n - 1
          v(i, j, k) = weight(i, j, k)*(u(i - 1, j, k) + u(i + 1, j, k) + u(i, j - 1, k) &
                                        + u(i, j + 1, k) + u(i, j, k - 1) + u(i, j, k + 1))
        end do
      end do
    end do
  end subroutine

  subroutine small(x, n)
    integer, intent(in) :: n
    real(8), intent(inout) :: x(n)
    real(8) :: scratch(8)
    scratch(:n) = x
    x = scratch(n:1:-1) + 1
  end subroutine
end module

program profiled
  use work
#ifdef LOOKUPS
  use fortap_memory
#endif
  implicit none
  integer, parameter :: n = EDGE
  real(8), allocatable :: u(:, :, :), v(:, :, :), weight(:, :, :)
  type(cell), allocatable :: cells(:)
  real(8) :: x(8)
  character(20) :: what, word
  integer :: count, i

  call get_command_argument(1, what)
  call get_command_argument(2, word)
  read (word, *) count
  if (what == 'stencil') then
    allocate (u(n, n, n), v(n, n, n), source=1d0)
    allocate (weight(n, n, n), source=0.16d0)
    do i = 1, count
      call sweep(u, v, weight, n)
      if (mod(i, 2) == 0) u = v
    end do
    print *, sum(u)
  else if (what == 'calls') then
    x = 0
    do i = 1, count
      call small(x, 4 + mod(i, 4))
    end do
    print *, sum(x)
  else
    allocate (cells(LIVE))
    do i = 1, size(cells)
      allocate (cells(i)%v(8))
    end do
#ifdef LOOKUPS
    block
      type(fortap_place) :: place
      do i = 1, count
        call fortap_locate(loc(cells(1 + mod(i*7919_8, size(cells, kind=8)))%v(3)), place)
      end do
    end block
#endif
  end if
end program
