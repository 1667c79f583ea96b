"""Serialbox from PyPI: the wheel has its C library, and the sdist its Fortran modules."""

import sys
import tarfile
from pathlib import Path

import serialbox
from harness import FC, HERE, sh

DOWNLOADS = HERE.parent / "build" / "downloads"
LIBRARY = Path(serialbox.__file__).parent


def fortran_flags():
    """Compiles the modules in the current directory, and returns what links them."""
    if not list(DOWNLOADS.glob("serialbox4py*.tar.gz")):
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "-d", DOWNLOADS]
        sh(*pip, "--no-binary", "serialbox4py", "serialbox4py==2.6.3")
    with tarfile.open(next(DOWNLOADS.glob("serialbox4py*.tar.gz"))) as archive:
        for name in ("m_ser_perturb", "m_serialize"):
            member = next(m for m in archive if m.name.endswith(f"serialbox-fortran/{name}.f90"))
            Path(f"{name}.f90").write_bytes(archive.extractfile(member).read())
            sh(FC, "-O2", "-cpp", "-c", f"{name}.f90")
    libraries = [LIBRARY / "libSerialboxC.a", LIBRARY / "libSerialboxCore.a", "-lstdc++"]
    return ["m_serialize.o", "m_ser_perturb.o", *libraries]
