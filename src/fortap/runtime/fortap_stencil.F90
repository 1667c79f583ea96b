! What the code of a stencil calls. A directive gives expressions, so the compiler finds their types.
module fortap_value_bool
#define FIELD logical(c_bool)
#define TYPE_NAME 'logical '
#include "value.inc"
end module

module fortap_value_logical
#define FIELD logical(int32)
#define TYPE_NAME 'logical '
#include "value.inc"
end module

module fortap_value_logical16
#define FIELD logical(int16)
#define TYPE_NAME 'logical '
#include "value.inc"
end module

module fortap_value_logical64
#define FIELD logical(int64)
#define TYPE_NAME 'logical '
#include "value.inc"
end module

module fortap_value_int8
#define FIELD integer(int8)
#define TYPE_NAME 'integer '
#include "value.inc"
end module

module fortap_value_int16
#define FIELD integer(int16)
#define TYPE_NAME 'integer '
#include "value.inc"
end module

module fortap_value_int32
#define FIELD integer(int32)
#define TYPE_NAME 'integer '
#include "value.inc"
end module

module fortap_value_int64
#define FIELD integer(int64)
#define TYPE_NAME 'integer '
#include "value.inc"
end module

module fortap_value_real32
#define FIELD real(real32)
#define TYPE_NAME 'real '
#include "value.inc"
end module

module fortap_value_real64
#define FIELD real(real64)
#define TYPE_NAME 'real '
#include "value.inc"
end module

module fortap_value_complex32
#define FIELD complex(real32)
#define TYPE_NAME 'complex '
#include "value.inc"
end module

module fortap_value_complex64
#define FIELD complex(real64)
#define TYPE_NAME 'complex '
#include "value.inc"
end module

module fortap_value_character
#define FIELD character(*)
#define TYPE_NAME 'character '
#include "value.inc"
end module

! START is fortap_enter_pure, a savepoint and fortap_suspend. END is fortap_resume, a savepoint and
! fortap_leave. In between, the call is off the thread's stack, so that a jump out does no harm.
module fortap_stencil_1
  use fortap_runtime_2
  use fortap_value_bool
  use fortap_value_logical
  use fortap_value_logical16
  use fortap_value_logical64
  use fortap_value_int8
  use fortap_value_int16
  use fortap_value_int32
  use fortap_value_int64
  use fortap_value_real32
  use fortap_value_real64
  use fortap_value_complex32
  use fortap_value_complex64
  use fortap_value_character
  implicit none

  interface
    pure subroutine fortap_suspend(id) bind(c)
      import
      integer(fortap_int), value :: id
    end subroutine

    pure subroutine fortap_resume(id) bind(c)
      import
      integer(fortap_int), value :: id
    end subroutine
  end interface
end module
