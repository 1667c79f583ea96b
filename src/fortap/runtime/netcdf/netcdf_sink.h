/* The parts of the netcdf backend. Functions that return an int give 0, an errno, or a status of
   the library, which is negative. */
#ifndef FORTAP_NETCDF_SINK_H
#define FORTAP_NETCDF_SINK_H

#include "../export.h"

enum { MOST_DIMENSIONS = FORTAP_MAX_RANK + 2 };

/* fortap_netcdf.f90 */
int fortap_nc_create(const char *path, int *file, int *group);
int fortap_nc_dimension(int file, const char *name, int length, int *id);
int fortap_nc_define(int file, const char *name, int type, int rank, const int *dimensions, const int *chunk, int *id);
int fortap_nc_lower_bounds(int file, int id, int rank, const int64_t *lower);
int fortap_nc_end_defining(int file);
int fortap_nc_uncache(int file, int id);
int fortap_nc_put(int file, int id, const int *start, const int *count, const void *bytes);
int fortap_nc_flush(int file, bool closing);
void fortap_nc_explain(int status, char *text);

/* deferred.c */
typedef struct {
  int variable, start[MOST_DIMENSIONS], count[MOST_DIMENSIONS]; /* from 1, as in Fortran */
} fortap_nc_box;

void fortap_nc_defined(int variable);
/* False if it is for the caller to write, after fortap_nc_write_deferred. */
bool fortap_nc_defer(const fortap_nc_box *box, fortap_string bytes);
int fortap_nc_write_deferred(int file);
int fortap_nc_defer_string(int variable, int64_t slot, const char *text); /* slots count from 0 */
int fortap_nc_write_strings(int file);

/* journal.c */
enum { IN_JOURNAL = -1, ALL_ZEROS = -2 }; /* in place of an offset */

int fortap_journal_open(const char *netcdf_path);
int64_t fortap_journal_file_size(void);
/* Where the library has put `slab`, which takes `padded` bytes, or IN_JOURNAL. It must have
   written nothing else since the file had `size_before`. */
int64_t fortap_journal_find(fortap_string slab, int64_t padded, int64_t size_before);
int fortap_journal_slab(int64_t slot, const char *name, fortap_string slab, int64_t at);
/* A line of the index. With it, all that came before goes to the operating system. */
int fortap_journal_line(fortap_string line);
void fortap_journal_close(bool file_is_whole);

#endif
