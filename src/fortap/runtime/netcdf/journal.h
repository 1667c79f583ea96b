/* What an unfinished NetCDF file holds, and where. Functions that return an int give 0 or an errno. */
#ifndef FORTAP_JOURNAL_H
#define FORTAP_JOURNAL_H

#include "../fortap.h"

int fortap_journal_open(const char *netcdf_path);
/* The library has just stored `slab`, padded to `padded` bytes. */
int fortap_journal_slab(int64_t slot, const char *name, fortap_string slab, uint64_t padded);
/* A line of the index. With it, all that came before goes to the operating system. */
int fortap_journal_line(fortap_string line);
void fortap_journal_close(bool file_is_whole);

#endif
