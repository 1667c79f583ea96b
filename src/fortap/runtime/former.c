/* A call may write through a pointer and then point it elsewhere. So the targets that pointers have
   on entry are kept, and the second savepoint has them as NAME@former unless they were freed. */
#include "fortap.h"

#include <stdlib.h>
#include <string.h>

struct fortap_former {
  fortap_former *next;
  fortap_held *member;
  const void *address;
  uint32_t since, crc;
};

/* The plan lists the names of the pointers that the call may change, between commas. */
static bool may_be_moved(const char *list, fortap_string path) {
  size_t start = path.length;
  while (start && path.bytes[start - 1] != '%' && path.bytes[start - 1] != ':') start--;
  size_t length = path.length - start;
  for (const char *at = list; (at = strchr(at, ',')); at++)
    if (strncmp(at + 1, path.bytes + start, length) == 0 && at[length + 1] == ',') return true;
  return false;
}

static uint32_t crc_of(const fortap_array *array) {
  static char bytes[16 << 10];
  fortap_stream stream;
  uint32_t crc = 0;
  fortap_stream_of(&stream, array);
  if (!stream.rank) return fortap_crc32c(0, stream.address, stream.size);
  for (size_t done = 0, length; done < stream.size; done += length) {
    length = stream.size - done < sizeof bytes ? stream.size - done : sizeof bytes;
    fortap_stream_copy(&stream, done, length, bytes);
    crc = fortap_crc32c(crc, bytes, length);
  }
  return crc;
}

void fortap_keep_target(fortap_frame *frame, const fortap_member *pointer, const fortap_selection *selection) {
  if (!may_be_moved(frame->plan->moved, pointer->name)) return;
  fortap_former *new = malloc(sizeof *new);
  fortap_held *held = new ? fortap_copy_member(pointer, selection) : NULL;
  if (!held) {
    free(new);
    fortap_store_fail("out of memory");
    return;
  }
  const void *address = pointer->array.address;
  *new = (fortap_former){NULL, held, address, fortap_await_free(address), pointer->object ? 0 : crc_of(&pointer->array)};
  *(frame->formers ? &frame->last_former->next : &frame->formers) = new;
  frame->last_former = new;
}

/* Plain data is left out if the call has not changed it. */
void fortap_record_former_targets(const fortap_frame *frame) {
  fortap_member member;
  for (const fortap_former *former = frame->formers; former; former = former->next) {
    if (former->since && fortap_was_freed(former->address, former->since)) continue;
    if (!fortap_walk_unseen(former->member, &member)) continue;
    if (!former->since) member.reason = fortap_string_of("it may have been freed, which a static or custom allocator hides");
    else if (!member.object && crc_of(&member.array) == former->crc) continue;
    fortap_walk_former(former->member, &member);
  }
}

void fortap_free_former_targets(fortap_frame *frame) {
  for (fortap_former *former = frame->formers, *next; former; former = next) {
    next = former->next;
    fortap_free_held(former->member);
    free(former);
  }
}
