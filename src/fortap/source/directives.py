"""Comment directives, such as `!$omp`, `!$acc` and `!dir$`."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from fortap.source.file import SourceFile

_FREE = re.compile(r"[ \t]*!(\$[a-z]+|[a-z]+[$*]|ocl\b)(&?)(.*)", re.I)
_FIXED = re.compile(r"(?:[c*]|[ \t]*!)(\$(?:omp|acc)|\$[a-z]+|[a-z]+\$|ocl\b)([^\s0]?)(.*)", re.I)
_DECLARATIVE = re.compile(
    r"\$omp (threadprivate|declare|requires|assumes|allocate|groupprivate)"
    r"|\$acc (declare|routine)|hpf\$"
    r"|\w+[$*] (attributes|ignore_tkr|alias|objcomment|inlinealways|inlinenever|align\b|psect)"
)


class Directive(NamedTuple):
    line: int  # index of its first line in the listing
    text: str  # the sentinel, a blank and the rest, joined and in lower case
    last: int  # index of its last line

    @property
    def is_declarative(self) -> bool:
        return bool(_DECLARATIVE.match(self.text))


@functools.lru_cache(maxsize=64)
def directives(source: SourceFile, first_line: int, end_line: int) -> tuple[Directive, ...]:
    return tuple(_scan(source, first_line, end_line))


@functools.lru_cache(maxsize=4)
def may_use_device(source: SourceFile) -> bool:
    """The build's flags are not always known, and another file may have mapped the data."""
    lines = (line.lower() for line in source.listing.lines if "$" in line)
    has_directives = any("$acc" in line or ("$omp" in line and "target" in line) for line in lines)
    return source.flags.openacc or source.flags.openmp or has_directives


def _scan(source: SourceFile, first_line: int, end_line: int) -> Iterator[Directive]:
    pending = None
    for line in range(first_line, end_line):
        match = (_FIXED if source.fixed else _FREE).match(source.listing.lines[line])
        if not match:
            continue
        words = " ".join(match[3].lower().split("!")[0].split())
        if pending and (match[2] or pending.text.endswith("&")):
            pending = Directive(
                pending.line, f"{pending.text.rstrip('& ')} {words.lstrip('& ')}", line
            )
            continue
        if pending:
            yield pending
        pending = Directive(line, f"{match[1].lower()} {words}", line)
    if pending:
        yield pending
