"""What a call of the C, OpenMP or Fortran library means to runtime/memory/probes.c."""

import functools
import re

SYNCHRONISES, FORKS, JOINS, PARTS, _SETS, _COPIES, _READS_ITEM, _WRITES_ITEM = range(8)
_READS, _WRITES = 8, 16  # plus the number of the argument that is an array's descriptor

_REDUCTIONS = (
    "sum|product|maxval|minval|maxloc[01]|minloc[01]|findloc[01]|norm2|count|any|all|iany|iall"
)
_EVENTS = [
    (re.compile(pattern), events)
    for pattern, events in [
        (r"memset$", (_SETS,)),
        (r"mem(cpy|move)$", (_COPIES,)),
        (r"GOMP_(parallel|teams)", (FORKS,)),
        (r"GOMP_", (SYNCHRONISES,)),
        (r"_gfortran_transfer_array_write$", (_READS + 1,)),
        (r"_gfortran_transfer_array$", (_WRITES + 1,)),
        (r"_gfortran_transfer_(real|integer|logical|character)_write$", (_READS_ITEM,)),
        (r"_gfortran_transfer_complex_write$", (_READS_ITEM, _READS_ITEM)),  # given half its size
        (r"_gfortran_transfer_complex$", (_WRITES_ITEM, _WRITES_ITEM)),
        (r"_gfortran_transfer_(real|integer|logical|character)$", (_WRITES_ITEM,)),
        (r"_gfortran_matmul_", (_WRITES, _READS + 1, _READS + 2)),
        (r"_gfortran_pack$", (_WRITES, _READS + 1, _READS + 2)),
        (r"_gfortran_unpack[01]$", (_WRITES, _READS + 1, _READS + 2)),
        (r"_gfortran_arandom_", (_WRITES,)),
        (
            rf"_gfortran_(m?({_REDUCTIONS})_|(cshift|eoshift)\d|(spread|reshape)(_[ircl]\d+)?$)",
            (_WRITES, _READS + 1),
        ),
    ]
]


@functools.lru_cache(maxsize=1 << 12)
def events_of(operand: str) -> tuple[int, ...]:
    name = re.sub(r'^\[?QWORD PTR |@.*|"', "", operand)  # gcc 16 quotes symbols
    return next((events for pattern, events in _EVENTS if pattern.match(name)), ())
