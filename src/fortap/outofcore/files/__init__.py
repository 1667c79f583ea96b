"""The files of persistent out-of-core arrays, in Python."""
