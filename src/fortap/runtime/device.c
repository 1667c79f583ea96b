/* Data that OpenACC or OpenMP keeps on a device. It is read into memory of our own: an `update host`
   would overwrite the host's copy, which may be the newer one. What the program is linked with
   decides, since the directives may be in any file. */
#include "device.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* Null in a program that is built without them. */
#define WEAK __attribute__((weak))
WEAK void acc_wait_all(void);
WEAK int acc_is_present(void *host, size_t bytes);
WEAK void *acc_deviceptr(void *host);
WEAK void acc_memcpy_from_device(void *host, void *device, size_t bytes);
WEAK int acc_get_device_type(void);
WEAK void *acc_get_current_cuda_context(void);
WEAK void acc_prof_register(int event, void (*callback)(void *, void *, void *), int how);
WEAK void acc_prof_unregister(int event, void (*callback)(void *, void *, void *), int how);
WEAK int omp_get_num_devices(void);
WEAK int omp_get_initial_device(void);
WEAK int omp_target_is_present(const void *host, int device);
WEAK void *omp_get_mapped_ptr(const void *host, int device);
WEAK int omp_target_memcpy(void *to, const void *from, size_t bytes, size_t to_offset, size_t from_offset,
                           int to_device, int from_device);
WEAK void GOACC_parallel_keyed(void);
WEAK void GOMP_taskwait(void);
WEAK int __kmpc_global_thread_num(void *place);
WEAK int __kmpc_omp_taskwait(void *place, int thread);

enum { ACC_DEVICE_HOST = 2, ACC_EV_DEVICE_INIT_END = 2 };
enum { OPENACC = -1 }; /* in place of the number of an OpenMP device */

static bool acc_starts_when_asked, acc_tells_type, omp_is_gcc;
static atomic_int acc_starts, acc_ended; /* how often it has started, and which of those has ended */
static _Thread_local bool uses_acc; /* these two hold for one savepoint */
static _Thread_local int omp_devices;

static void *library_of(fortap_procedure function) {
  Dl_info about = {0};
  void *address;
  memcpy(&address, &function, sizeof address);
  return dladdr(address, &about) ? about.dli_fbase : NULL;
}

#define TOGETHER(a, b) (a && b && library_of((fortap_procedure)a) == library_of((fortap_procedure)b))

static void on_acc_start(void *event, void *details, void *api) {
  (void)event, (void)details, (void)api;
  acc_starts++;
}

/* GCC's library serves both models, and a question through either one starts the device. After
   that, it stops a program that calls acc_init or reaches the device through the other model. */
__attribute__((constructor(101))) static void on_load(void) {
  acc_tells_type = TOGETHER(acc_is_present, acc_get_device_type);
  acc_starts_when_asked = TOGETHER(acc_is_present, GOACC_parallel_keyed) && TOGETHER(acc_is_present, acc_prof_register);
  if (acc_starts_when_asked) acc_prof_register(ACC_EV_DEVICE_INIT_END, on_acc_start, 0);
  omp_is_gcc = TOGETHER(omp_target_is_present, GOACC_parallel_keyed);
}

__attribute__((destructor(101))) static void on_unload(void) {
  if (acc_starts_when_asked) acc_prof_unregister(ACC_EV_DEVICE_INIT_END, on_acc_start, 0);
}

static bool acc_has_device(void) {
  static _Thread_local int seen; /* the last start after which this thread had a context */
  if (!acc_is_present || !acc_deviceptr || !acc_memcpy_from_device) return false;
  if (acc_starts_when_asked) {
    /* No event tells of acc_shutdown, or of a start before this library was loaded. */
    if (acc_get_current_cuda_context && acc_get_current_cuda_context()) seen = acc_starts == acc_ended ? ++acc_starts : acc_starts;
    else if (seen == acc_starts) acc_ended = seen;
    if (acc_starts == acc_ended) return false;
  }
  return !acc_tells_type || acc_get_device_type() != ACC_DEVICE_HOST;
}

static bool may_offload(void) {
  static atomic_bool found;
  static _Atomic uint64_t searched;
  if (!omp_is_gcc || found) return omp_get_num_devices && omp_target_is_present;
  uint64_t loads = fortap_load_count();
  if (loads != searched && (fortap_is_imported("GOMP_target") || fortap_is_imported("omp_target_associate_ptr"))) found = true;
  searched = loads;
  return found;
}

void fortap_device_wait(void) {
  if ((uses_acc = acc_has_device())) {
    acc_is_present(&acc_starts, 1); /* a thread that has not used the device cannot wait for it */
    if (acc_wait_all) acc_wait_all();
  }
  if (!(omp_devices = may_offload() ? omp_get_num_devices() : 0)) return;
  if (__kmpc_omp_taskwait) __kmpc_omp_taskwait(NULL, __kmpc_global_thread_num(NULL)); /* for `target nowait` */
  else if (GOMP_taskwait) GOMP_taskwait();
}

bool fortap_device_in_use(void) { return uses_acc || omp_devices > 0; }

typedef struct { /* from an array's lowest byte to its highest */
  char *first;
  size_t size, step; /* of its closest elements */
} span;

static span span_of(const fortap_array *array) {
  span whole = {(char *)array->address, array->element_size, SIZE_MAX};
  for (int d = 0; d < array->rank; d++) {
    if (array->extent[d] == 0 || !whole.size) return (span){NULL, 0, 0};
    size_t stride = (size_t)llabs(array->stride[d]), reach = stride * (size_t)(array->extent[d] - 1);
    if (array->stride[d] < 0) whole.first -= reach;
    whole.size += reach;
    if (reach && stride < whole.step) whole.step = stride;
  }
  return whole;
}

static bool is_present(int device, char *byte) {
  return device == OPENACC ? acc_is_present(byte, 1) : omp_target_is_present(byte, device);
}

/* Neither model tells whether a range overlaps a mapping, so each element is asked for. */
static bool is_any_present(int device, span data) {
  for (size_t at = 0; at < data.size; at += data.step)
    if (is_present(device, data.first + at)) return true;
  return false;
}

/* Leaves `copy` NULL if the device has no memory of its own for the data. */
static const char *read_from(int device, span data, char **copy) {
  static const char *partly = "only a part of it is on the device";
  char *there, *last = data.first + data.size - 1;
  if (!is_any_present(device, data)) return "";
  if (device == OPENACC) {
    if (!acc_is_present(data.first, data.size)) return partly;
    there = acc_deviceptr(data.first);
  } else {
    if (!omp_get_mapped_ptr || !omp_target_memcpy || !omp_get_initial_device)
      return "it is on an OpenMP device, and reading that takes OpenMP 5.1, as in gfortran 13";
    there = omp_get_mapped_ptr(data.first, device);
    if (!there || (uintptr_t)omp_get_mapped_ptr(last, device) != (uintptr_t)there + data.size - 1) return partly;
  }
  if (!there || there == data.first) return "";
  if (!(*copy = malloc(data.size))) return "there is no memory to copy it from the device";
  if (device == OPENACC) acc_memcpy_from_device(*copy, there, data.size);
  else if (omp_target_memcpy(*copy, there, data.size, 0, 0, omp_get_initial_device(), device))
    return "it could not be copied from the device";
  return "";
}

static uint32_t crc_at(fortap_array array, const char *address) {
  char piece[4096];
  fortap_stream stream;
  uint32_t crc = 0;
  array.address = address;
  fortap_stream_of(&stream, &array);
  for (size_t done = 0, length; done < stream.size; done += length) {
    length = stream.size - done < sizeof piece ? stream.size - done : sizeof piece;
    fortap_stream_copy(&stream, done, length, piece);
    crc = fortap_crc32c(crc, piece, length);
  }
  return crc;
}

/* Points the array at a copy, if it is on a device. Gives the reason why there is no data, or "". */
const char *fortap_device_fetch(fortap_array *array, char **copy) {
  span data = span_of(array);
  const char *reason = "";
  ptrdiff_t offset = data.size ? array->address - data.first : 0;
  for (int device = uses_acc ? OPENACC : 0; data.size && device < omp_devices && !*reason; device++) {
    char *other = NULL;
    reason = read_from(device, data, *copy ? &other : copy);
    if (other && !*reason && crc_at(*array, other + offset) != crc_at(*array, *copy + offset))
      reason = "it has different values on several devices";
    free(other);
  }
  if (*copy) array->address = *copy + offset;
  return reason;
}

/* As fortap_device_fetch, but at the end of a call that changed only the host's copy, that is the result. */
const char *fortap_device_choose(fortap_frame *frame, fortap_array *array, char **copy) {
  const char *host = array->address, *reason = fortap_device_fetch(array, copy);
  if (*reason || !*copy) return reason;
  uint64_t key = fortap_key((uintptr_t)host, array->element_size);
  for (int d = 0; d < array->rank; d++)
    key = fortap_key(fortap_key(key, (uint64_t)array->extent[d]), (uint64_t)array->stride[d]);
  uint32_t on_host = crc_at(*array, host), on_device = crc_at(*array, array->address);
  fortap_slot *entry = frame->started ? fortap_table_find(&frame->kept, key) : fortap_table_insert(&frame->kept, key);
  if (entry && !frame->started) entry->number = (uint64_t)on_host << 32 | on_device;
  if (!entry || on_host == on_device || on_host == entry->number >> 32) return "";
  if (on_device != (uint32_t)entry->number) return "the call gave it different values on the host and on the device";
  array->address = host;
  return "";
}
