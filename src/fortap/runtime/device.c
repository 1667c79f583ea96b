/* Data that OpenACC keeps on a device. It is read into memory of our own: an `update host`
   would overwrite the host's copy, which may be the newer one. */
#include "fortap.h"

#include <stdlib.h>

/* Null in a program that is built without OpenACC. */
__attribute__((weak)) void acc_wait_all(void);
__attribute__((weak)) int acc_is_present(void *host, size_t bytes);
__attribute__((weak)) void *acc_deviceptr(void *host);
__attribute__((weak)) void acc_memcpy_from_device(void *host, void *device, size_t bytes);

void fortap_device_wait(void) {
  if (acc_wait_all) acc_wait_all();
}

/* Points the array at a copy, if it is on the device. Gives the reason why there is no data, or "". */
const char *fortap_device_fetch(fortap_array *array, char **copy) {
  int64_t below = 0, above = (int64_t)array->element_size;
  if (!acc_is_present || !acc_deviceptr || !acc_memcpy_from_device || !above) return "";
  for (int d = 0; d < array->rank; d++) {
    if (array->extent[d] == 0) return "";
    int64_t reach = array->stride[d] * (array->extent[d] - 1);
    if (reach < 0) below -= reach;
    else above += reach;
  }
  char *first = (char *)array->address - below;
  size_t size = (size_t)(below + above);
  if (!acc_is_present(first, size))
    return acc_is_present(first, 1) || acc_is_present(first + size - 1, 1) ? "only a part of it is on the device" : "";
  void *device = acc_deviceptr(first);
  if (!device || device == first) return "";
  if (!(*copy = malloc(size))) return "there is no memory to copy it from the device";
  acc_memcpy_from_device(*copy, device, size);
  array->address = *copy + below;
  return "";
}
