/* The one description of an array, from the Fortran compiler's own. */
#ifndef FORTAP_DESCRIPTOR_H
#define FORTAP_DESCRIPTOR_H

#include "fortap.h"

#include <ISO_Fortran_binding.h>

static inline fortap_array *fortap_array_in(fortap_array *array, const void *descriptor, const int64_t *lower) {
  const CFI_cdesc_t *from = descriptor;
  array->address = from->base_addr;
  array->element_size = from->elem_len;
  array->rank = from->rank;
  if (array->rank < 0 || array->rank > FORTAP_MAX_RANK) { /* a pointer that was never set */
    array->rank = 0;
    array->address = NULL;
  }
  for (int d = 0; d < array->rank; d++) {
    array->extent[d] = from->dim[d].extent;
    array->stride[d] = from->dim[d].sm;
    array->lower[d] = lower ? lower[d] : 1;
  }
  return array;
}

#endif
