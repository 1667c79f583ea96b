"""What the fault and fuzzing tests share. FORTAP_TEST_SCALE=100 makes them the full trial."""

import contextlib
import io
import os
import random
import resource
import signal
from pathlib import Path

import fortap
from fortap.cli.group import run_command

SCALE = int(os.environ.get("FORTAP_TEST_SCALE", "1"))
MEMORY, SECONDS = 1 << 30, 20  # for one case, which needs a thousandth of either


def trials(count):
    """A generator of random numbers for each, so that one can be run alone."""
    return map(random.Random, range(count * SCALE))


def damaged(content, choose):
    """Cut off, or with one bit flipped."""
    at = choose.randrange(len(content))
    if choose.random() < 0.25:
        return content[:at]
    return content[:at] + bytes([content[at] ^ 1 << choose.randrange(8)]) + content[at + 1 :]


@contextlib.contextmanager
def replaced(path, content):
    whole = path.read_bytes()
    path.write_bytes(content)
    yield
    path.write_bytes(whole)


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())


@contextlib.contextmanager
def capped():
    """Turns a hang or a runaway allocation into an exception."""

    def too_slow(*_):
        raise AssertionError("it hangs")

    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY, limits[1]))
    signal.signal(signal.SIGPROF, too_slow)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def command(*words):
    """Runs fortap in this process, under the caps. Gives its error, or None."""
    handler = signal.getsignal(signal.SIGTERM)
    sink = io.TextIOWrapper(io.BytesIO(), errors="backslashreplace")
    try:
        with capped(), contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
            run_command(list(map(str, words)))
    except fortap.FortapError as error:
        return error
    finally:
        signal.signal(signal.SIGTERM, handler)
    return None
