"""Out-of-core arrays: the pass that acts on `!HPF$` directives, and the files of such arrays."""

MAX_RANK = 7
