/* The only file that knows the Fortran compiler's array descriptors. */
#include "fortap.h"

#include <ISO_Fortran_binding.h>

static fortap_string string_of(const CFI_cdesc_t *text) {
  return (fortap_string){text->base_addr, text->elem_len};
}

static fortap_array *describe(fortap_array *array, const CFI_cdesc_t *from, const int64_t *lower) {
  array->address = from->base_addr;
  array->element_size = from->elem_len;
  array->rank = from->rank;
  for (int d = 0; d < array->rank; d++) {
    array->extent[d] = from->dim[d].extent;
    array->stride[d] = from->dim[d].sm;
    array->lower[d] = lower ? lower[d] : 1;
  }
  return array;
}

void fortap_meta_value(const CFI_cdesc_t *key, const CFI_cdesc_t *type, const CFI_cdesc_t *value) {
  fortap_array array;
  fortap_add_meta(string_of(key), string_of(type), describe(&array, value, NULL));
}

void fortap_begin(const CFI_cdesc_t *name) { fortap_begin_savepoint(string_of(name)); }

void fortap_field(const CFI_cdesc_t *name, const CFI_cdesc_t *data, const CFI_cdesc_t *traits,
                  const CFI_cdesc_t *kind, const int64_t *lower) {
  fortap_array array;
  int kind_number = (int)fortap_integer_at(describe(&array, kind, NULL));
  fortap_add_field(string_of(name), string_of(traits), kind_number, describe(&array, data, lower));
}

void fortap_missing(const CFI_cdesc_t *name, const CFI_cdesc_t *reason) {
  fortap_store_missing(string_of(name), string_of(reason));
}
