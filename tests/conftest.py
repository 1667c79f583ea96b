import json
import os
import shlex
import shutil
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

import fortap

FLANG = "flang-22" if shutil.which("flang-22") else "flang"
FC = {"flang": FLANG}.get(named := os.environ.get("FORTAP_TEST_FC", "gfortran"), named)
GNU = "gfortran" in FC
FORTAP = str(Path(sys.executable).parent / "fortap")
ROOT = Path(__file__).parent.parent
# The real library, as `make test` builds it.
SERIALBOX = (
    f"-I{sys.prefix}/serialbox/include -L{sys.prefix}/serialbox/lib "
    "-lSerialboxFortran -lSerialboxC -lSerialboxCore -lstdc++ -lnetcdf"
)
PP_SER = [
    sys.executable,
    "-W",
    "ignore",
    str(Path(find_spec("serialbox").origin).parent / "python/pp_ser/pp_ser.py"),
]

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    for name in [name for name in os.environ if name.startswith(("FORTAP_", "SLURM_", "MAKE"))]:
        del os.environ[name]
    os.environ.update(
        FORTAP_CACHE=str(shared / "cache"),
        FC=FC,
        PATH=f"{Path(FORTAP).parent}{os.pathsep}{os.environ['PATH']}",
        OMPI_ALLOW_RUN_AS_ROOT="1",
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
    )


class Project:
    """A scratch directory in which to write Fortran and run commands."""

    def __init__(self, path, surveys=True):
        self.path = path
        self.surveys = surveys  # in `capture`; it takes time that most tests can save

    def write(self, name, text):
        """Text is dedented up to a `|` margin if it has one, as fixed form needs."""
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(text, str):
            text = textwrap.dedent(text).lstrip("\n")
            if text.startswith("|"):
                text = "".join(line[1:] for line in text.splitlines(keepends=True))
            text = text.encode()
        file.write_bytes(text)
        return file

    def sh(self, command, status=0, **env):
        result = subprocess.run(
            shlex.split(command) if isinstance(command, str) else command,
            cwd=self.path,
            env=os.environ | env,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120,
        )
        assert "Traceback (most" not in result.stderr, result.stderr
        assert status is None or result.returncode == status, result.stdout + result.stderr
        return result

    def fortap(self, words, status=0, **env):
        return self.sh(f"fortap {words}", status, **env)

    def json(self, words, status=0):
        return json.loads(self.fortap(f"{words} --json", status).stdout)

    def error(self, words, **env):
        return self.fortap(words, status=2, **env).stderr

    def open(self, name="capture", **options):
        return fortap.open(self.path / name, **options)

    def capture(self, text, options, name="p.f90", fflags="", **env):
        """Captures a one-file program, and checks that it prints what the plain build does."""
        self.write(name, text)
        self.sh(f"{FC} {fflags} {name} -o plain")
        for module in self.path.glob("*mod"):
            module.unlink()
        plain = self.sh("./plain", status=None, **env)
        command = f"run {name} {options} --fflags {shlex.quote(fflags)}"
        command += "" if self.surveys else " --no-survey"
        self.last = self.fortap(command, plain.returncode, **env)
        assert self.last.stdout == plain.stdout
        return self.open()

    def replayed(self, text, options, name="p.f90", fflags=""):
        """Captures as above, and checks that every call replays bit for bit, repeatedly too."""
        store = self.capture(text, options, name, fflags)
        self.last = self.fortap(f"replay capture {name} --repeat 2")
        return store

    def build(self, text, options, name="p.f90", fflags=""):
        """Instruments and builds ./program, for tests that run it more than once."""
        self.write(name, text)
        self.fortap(f"instrument {name} {options} -o out")
        config = self.fortap("config --fflags --libs").stdout
        return self.sh(f"{FC} {fflags} out/{name} {config} -o program")

    def with_serialbox(self, name, fflags="", expander=PP_SER):
        """Expands a file's directives, and builds ./real against the real library."""
        self.sh([*expander, "-m", "utils_ppser_kbuff", "-o", "expanded.F90", name])
        self.sh(f"gfortran -DSERIALIZE {fflags} expanded.F90 {SERIALBOX} -o real")
        for module in self.path.glob("*mod"):
            module.unlink()

    def archive(self, folder, prefix):
        """Through Serialbox's own reader."""
        import serialbox

        return serialbox.Serializer(serialbox.OpenModeKind.Read, str(self.path / folder), prefix)


@pytest.fixture
def project(tmp_path, request):
    return Project(tmp_path, surveys=bool(request.node.get_closest_marker("surveyed")))


def series(store, savepoint, field):
    return [found[field].tolist() for found in store.select(savepoint)]


def calls(store, savepoint):
    return [found.meta["call"] for found in store.select(savepoint)]
