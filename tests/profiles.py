"""Shared by the tests of memory profiles."""

import re
import shlex

from conftest import FC

import fortap

LINE = re.compile(
    r"  \(region=(\d+),(\w+)\)  0x([0-9a-f]{8,}):0x([0-9a-f]{8,}) (\S+) \(([-\d:,*]+)\), size=(\d+)"
)


def profile(project, text, options="--memory", name="p.f90", fflags="", **env):
    """Profiles a one-file program, and checks that it prints what the plain build does."""
    project.write(name, text)
    project.write("stub.f90", "subroutine dalib_mem_info()\nend\n")
    project.sh(f"{FC} {fflags} {name} stub.f90 -o plain")
    for module in project.path.glob("*mod"):
        module.unlink()
    plain = project.sh("./plain", status=None, **env)
    command = f"run {name} {options} --fflags {shlex.quote(fflags)}"
    project.last = project.fortap(command, plain.returncode, **env)
    own = [line for line in project.last.stdout.splitlines() if not LINE.fullmatch(line)]
    assert own == plain.stdout.splitlines()
    return fortap.memory_report(project.path / "capture")


def listings(output):
    """Each list of arrays, by the line that the program printed before it."""
    found, title, last = {}, "", 0
    for line in output.splitlines():
        if match := LINE.fullmatch(line):
            assert int(match[3], 16) >= last
            found[title][match[5]], last = f"{match[2]} {match[6]}", int(match[3], 16)
        else:
            title, last = line.strip(), 0
            found[title] = {}
    return found


def by_name(rows, *keys):
    return {
        row["name"]: row[keys[0]] if len(keys) == 1 else tuple(map(row.get, keys)) for row in rows
    }


def at_peak(report):
    return by_name(report["peak"]["arrays"], "bytes")


def traffic(report, region):
    (found,) = [each for each in report["regions"] if each["name"].split("::")[-1] == region]
    return by_name(found["arrays"], "read", "written")
