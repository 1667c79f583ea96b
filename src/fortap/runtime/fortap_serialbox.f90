! What the generated procedure that calls Serialbox is asked to do. The runtime holds its lock
! meanwhile, and the other end is serialbox_sink.c.
module fortap_serialbox_1
  use, intrinsic :: iso_c_binding, only: c_bool, c_char, c_double, c_f_pointer, c_int, c_int64_t, c_null_ptr, c_ptr
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  implicit none

  integer, parameter :: open_step = 1, savepoint_step = 2, meta_step = 3, field_step = 4
  integer, parameter :: release_step = 5, close_step = 6
  integer, parameter :: is_bool = 1, is_int32 = 2, is_int64 = 3, is_real32 = 4, is_real64 = 5, is_string = 6

  type, bind(c) :: fortap_request
    integer(c_int) :: step, type, rank, shape(4), name_length, text_length
    type(c_ptr) :: name, text, data, serializer, savepoint
    integer(c_int64_t) :: integer
    real(c_double) :: real
  end type

  character(:), allocatable :: name, text

  ! One of these is the field.
  logical(c_bool), pointer :: bool_1(:), bool_2(:,:), bool_3(:,:,:), bool_4(:,:,:,:)
  integer(int32), pointer :: int32_1(:), int32_2(:,:), int32_3(:,:,:), int32_4(:,:,:,:)
  integer(int64), pointer :: int64_1(:), int64_2(:,:), int64_3(:,:,:), int64_4(:,:,:,:)
  real(real32), pointer :: real32_1(:), real32_2(:,:), real32_3(:,:,:), real32_4(:,:,:,:)
  real(real64), pointer :: real64_1(:), real64_2(:,:), real64_3(:,:,:), real64_4(:,:,:,:)

contains

  subroutine take(request)
    type(fortap_request), intent(in) :: request

    call copy(request%name, request%name_length, name)
    call copy(request%text, request%text_length, text)
    nullify (bool_1, bool_2, bool_3, bool_4)
    nullify (int32_1, int32_2, int32_3, int32_4)
    nullify (int64_1, int64_2, int64_3, int64_4)
    nullify (real32_1, real32_2, real32_3, real32_4)
    nullify (real64_1, real64_2, real64_3, real64_4)
    select case (10*request%type + request%rank)
    case (11); call c_f_pointer(request%data, bool_1, request%shape(:1))
    case (12); call c_f_pointer(request%data, bool_2, request%shape(:2))
    case (13); call c_f_pointer(request%data, bool_3, request%shape(:3))
    case (14); call c_f_pointer(request%data, bool_4, request%shape(:4))
    case (21); call c_f_pointer(request%data, int32_1, request%shape(:1))
    case (22); call c_f_pointer(request%data, int32_2, request%shape(:2))
    case (23); call c_f_pointer(request%data, int32_3, request%shape(:3))
    case (24); call c_f_pointer(request%data, int32_4, request%shape(:4))
    case (31); call c_f_pointer(request%data, int64_1, request%shape(:1))
    case (32); call c_f_pointer(request%data, int64_2, request%shape(:2))
    case (33); call c_f_pointer(request%data, int64_3, request%shape(:3))
    case (34); call c_f_pointer(request%data, int64_4, request%shape(:4))
    case (41); call c_f_pointer(request%data, real32_1, request%shape(:1))
    case (42); call c_f_pointer(request%data, real32_2, request%shape(:2))
    case (43); call c_f_pointer(request%data, real32_3, request%shape(:3))
    case (44); call c_f_pointer(request%data, real32_4, request%shape(:4))
    case (51); call c_f_pointer(request%data, real64_1, request%shape(:1))
    case (52); call c_f_pointer(request%data, real64_2, request%shape(:2))
    case (53); call c_f_pointer(request%data, real64_3, request%shape(:3))
    case (54); call c_f_pointer(request%data, real64_4, request%shape(:4))
    end select
  end subroutine

  subroutine copy(address, length, string)
    type(c_ptr), intent(in) :: address
    integer(c_int), intent(in) :: length
    character(:), allocatable, intent(out) :: string
    character(kind=c_char), pointer :: letters(:)

    call c_f_pointer(address, letters, [length])
    allocate (character(length) :: string)
    if (length > 0) string = transfer(letters, string)
  end subroutine

  ! In place of ppser_get_mode: a capture writes, whichever mode the program's own directives are in.
  integer function always_write()
    always_write = 0
  end function

end module
