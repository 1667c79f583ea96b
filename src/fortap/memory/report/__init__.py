"""From the files of a profiled run to a report."""
