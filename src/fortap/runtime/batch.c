/* The large components of one array of structures wait for each other. Then one pass over the
   array's memory, a block at a time, serves them all. */
#include "fortap.h"

#include <stdlib.h>
#include <string.h>

enum { BLOCK = 256 << 10 }; /* stays in the second-level cache */

static fortap_batch batch;
static void (*handler)(const fortap_batch *);

static int64_t outer_stride(const fortap_stream *stream) { return llabs(stream->stride[stream->rank - 1]); }

void fortap_batch_flush(void) {
  const fortap_stream *first = batch.streams;
  if (!batch.count) return;
  batch.steps = (size_t)(outer_stride(first) * first->extent[first->rank - 1]) / BLOCK + 1;
  handler(&batch);
  while (batch.count) free((char *)batch.members[--batch.count].name.bytes);
}

/* False if the caller must handle the member itself. */
bool fortap_batch_join(const fortap_member *member, const fortap_stream *stream, void (*handle)(const fortap_batch *)) {
  bool fits = member->is_dense && stream->rank && stream->size >= BLOCK;
  bool is_beside = fits && llabs((intptr_t)stream->address - (intptr_t)batch.streams->address) < outer_stride(stream);
  if (!is_beside || batch.count == FORTAP_MOST_TOGETHER) fortap_batch_flush();
  char *name = fits ? strndup(member->name.bytes, member->name.length) : NULL;
  if (!name) return false;
  handler = handle;
  batch.streams[batch.count] = *stream;
  fortap_member *kept = &batch.members[batch.count++];
  *kept = *member;
  kept->name.bytes = name;
  kept->traits.length = 0;
  return true;
}
