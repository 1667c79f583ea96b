"""Serialbox: the library as `make bench` builds it, and pp_ser.py from the wheel."""

import sys
from pathlib import Path

import serialbox

_HOME = Path(sys.prefix, "serialbox-optimised")
FLAGS = [f"-I{_HOME}/include", f"-L{_HOME}/lib"]
FLAGS += ["-lSerialboxFortran", "-lSerialboxC", "-lSerialboxCore", "-lstdc++", "-lnetcdf"]
PP_SER = [
    sys.executable,
    "-W",
    "ignore",
    Path(serialbox.__file__).parent / "python/pp_ser/pp_ser.py",
]
