! slabs WORK N: hand-written slab I/O on the files of outofcore.F90. Prints its seconds.
program slabs
  implicit none
  real(8), allocatable :: x(:, :), y(:, :), planes(:, :, :), plane(:, :)
  character(20) :: work, word
  integer(8) :: start, finish, rate, i, j, k, n, m
  integer(8), parameter :: width = 64, tile = 1024
  real(8) :: check

  call get_command_argument(1, work)
  call get_command_argument(2, word)
  read (word, *) n
  check = 0
  call system_clock(start, rate)
  open (11, file='A', access='stream', status='old')
  open (12, file='B', access='stream', status='old')
  open (13, file='C', access='stream', status='old')
  select case (work)
  case ('sum', 'triad')
    allocate (x(n, width), y(n, width))
    do j = 1, n, width
      read (11) x
      if (work == 'sum') then
        check = check + sum(x)
      else
        read (12) y
        x = x + 3*y
        write (13) x
      end if
    end do
  case ('stencil')
    m = int((real(n, 8)**2)**(1d0/3) + 1d-6)
    allocate (planes(m, m, 0:2), plane(m, m), source=0d0)
    read (11) planes(:, :, 1:2)
    do k = 2, m - 1
      read (11) planes(:, :, mod(k + 1, 3_8))
      associate (u => planes(:, :, mod(k, 3_8)))
        plane(2:m - 1, 2:m - 1) = (u(:m - 2, 2:m - 1) + u(3:, 2:m - 1) + u(2:m - 1, :m - 2) + u(2:m - 1, 3:) &
                                   + planes(2:m - 1, 2:m - 1, mod(k - 1, 3_8)) + planes(2:m - 1, 2:m - 1, mod(k + 1, 3_8)))/6
      end associate
      write (13, pos=1 + 8*m*m*(k - 1)) plane
    end do
  case ('transpose')
    allocate (x(tile, tile), y(tile, tile))
    do j = 0, n - 1, tile
      do i = 0, n - 1, tile
        do k = 1, tile
          read (11, pos=1 + 8*((j + k - 1)*n + i)) x(:, k)
        end do
        y = transpose(x)
        do k = 1, tile
          write (13, pos=1 + 8*((i + k - 1)*n + j)) y(:, k)
        end do
      end do
    end do
  end select
  close (13)
  call execute_command_line('sync -d C')
  call system_clock(finish)
  print *, real(finish - start, 8)/rate, check
end program
