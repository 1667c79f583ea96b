! The procedures of m_serialize for each type. Their generic names merge in fortap_ser_typed.
module fortap_ser_bool
#define FIELD logical(c_bool)
#define TYPE_NAME 'logical'
#include "typed.inc"
end module

module fortap_ser_logical
#define FIELD logical(int32)
#define TYPE_NAME 'logical'
#include "typed.inc"
end module

module fortap_ser_int8
#define FIELD integer(int8)
#define TYPE_NAME 'integer'
#include "typed.inc"
end module

module fortap_ser_int16
#define FIELD integer(int16)
#define TYPE_NAME 'integer'
#include "typed.inc"
end module

module fortap_ser_int32
#define FIELD integer(int32)
#define TYPE_NAME 'integer'
#include "typed.inc"
end module

module fortap_ser_int64
#define FIELD integer(int64)
#define TYPE_NAME 'integer'
#include "typed.inc"
end module

module fortap_ser_real32
#define FIELD real(real32)
#define TYPE_NAME 'real'
#include "typed.inc"
end module

module fortap_ser_real64
#define FIELD real(real64)
#define TYPE_NAME 'real'
#include "typed.inc"
end module

module fortap_ser_complex32
#define FIELD complex(real32)
#define TYPE_NAME 'complex'
#define NO_METADATA
#include "typed.inc"
end module

module fortap_ser_complex64
#define FIELD complex(real64)
#define TYPE_NAME 'complex'
#define NO_METADATA
#include "typed.inc"
end module

module fortap_ser_character
#define FIELD character(*)
#define TYPE_NAME 'character'
#include "typed.inc"
end module

module fortap_ser_typed
  use fortap_ser_bool
  use fortap_ser_logical
  use fortap_ser_int8
  use fortap_ser_int16
  use fortap_ser_int32
  use fortap_ser_int64
  use fortap_ser_real32
  use fortap_ser_real64
  use fortap_ser_complex32
  use fortap_ser_complex64
  use fortap_ser_character
end module
