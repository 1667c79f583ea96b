"""From a file to its statements and program units."""
