! outofcore WORK N [LAYOUT]: prints the seconds from OPEN to CLOSE, and a checksum.
! With IN_CORE the arrays are plain ones; with MAPPED they point at files that mmap gives.
program outofcore
  use iso_c_binding
  implicit none
#ifdef MAPPED
  real(8), pointer, contiguous :: a(:, :), b(:, :), c(:, :)
#else
  real(8), allocatable :: a(:, :), b(:, :), c(:, :)
!HPF$ DISTRIBUTE (BLOCK, BLOCK) :: a, b, c
!HPF$ OUT-OF-CORE a ('A'), b ('B'), c ('C')
#endif
  character(20) :: work, word, layout
  integer(8) :: start, finish, rate
  integer :: n, i
  real(8) :: check

  call get_command_argument(1, work)
  call get_command_argument(2, word)
  call get_command_argument(3, layout)
  read (word, *) n
  check = 0
  call system_clock(start, rate)
#if defined(MAPPED)
  call c_f_pointer(mapped('A'), a, [n, n])
  call c_f_pointer(mapped('B'), b, [n, n])
  call c_f_pointer(mapped('C'), c, [n, n])
#elif defined(IN_CORE)
  allocate (a(n, n), b(n, n), c(n, n))
#else
  if (work == 'new') then
    open (11, file='A', status='newpersistent', layout=layout)
  else
    open (11, file='A', status='oldpersistent')
  end if
  allocate (a(n, n))
  if (all(work /= [character(6) :: 'new', 'update', 'sum'])) then
    open (12, file='B', status='oldpersistent')
    open (13, file='C', status='oldpersistent')
    allocate (b(n, n), c(n, n))
  end if
#endif

  select case (work)
  case ('new')
    a = 1
  case ('update')
    a = a + 1
  case ('sum')
    check = sum(a)
  case ('triad')
    call triad(c, a, b)
  case ('stencil')
    call stencil(c, a, int((real(n, 8)**2)**(1d0/3) + 1d-6))
  case ('transpose')
    c = transpose(a)
  case ('matmul')
    c = matmul(a, b)
  case ('touched')
    a = 1; b = 2; c = 3
    call system_clock(start)
    do i = 1, 20
      call triad(c, a, b)
      call stencil(a, c, int((real(n, 8)**2)**(1d0/3)))
    end do
    call system_clock(finish)
  end select

#if defined(MAPPED)
  call execute_command_line('sync -d C')
#elif !defined(IN_CORE)
  close (11)
  close (12)
  close (13)
#endif
  if (work /= 'touched') call system_clock(finish)
  print *, real(finish - start, 8)/rate, check

contains

  subroutine triad(x, y, z)
    real(8) :: x(n, n), y(n, n), z(n, n)
    x = y + 3*z
  end subroutine

  subroutine stencil(v, u, m)
    integer :: m
    real(8) :: v(m, m, m), u(m, m, m)
    v(2:m - 1, 2:m - 1, 2:m - 1) = (u(:m - 2, 2:m - 1, 2:m - 1) + u(3:, 2:m - 1, 2:m - 1) &
                                    + u(2:m - 1, :m - 2, 2:m - 1) + u(2:m - 1, 3:, 2:m - 1) &
                                    + u(2:m - 1, 2:m - 1, :m - 2) + u(2:m - 1, 2:m - 1, 3:))/6
  end subroutine

#ifdef MAPPED
  type(c_ptr) function mapped(name)
    character(*) :: name
    integer :: unit
    interface
      type(c_ptr) function mmap(address, length, protection, flags, file, offset) bind(c)
        import
        type(c_ptr), value :: address
        integer(c_size_t), value :: length, offset
        integer(c_int), value :: protection, flags, file
      end function
    end interface
    open (newunit=unit, file=name, access='stream', status='old')
    mapped = mmap(c_null_ptr, 8_c_size_t*n*n, 3, 1, fnum(unit), 0_c_size_t)
  end function
#endif

end program
