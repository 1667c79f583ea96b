"""fortap's m_serialize, the backends, `pp-ser` and archives, beside Serialbox and NetCDF."""

import os
import shlex
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import peer
from capture import LARGE, each_small, many_fields, read_peer, write
from harness import FC, FORTAP, HERE, build_captured, report, scaled, seconds, sh

import fortap
from fortap.compare.diff import diff
from fortap.compare.fields import Options


def build():
    source, netcdf = HERE / "write.F90", sh("nf-config", "--fflags", "--flibs").split()
    ours = shlex.split(sh(FORTAP, "config", "--fflags", "--libs"))
    for name, define, flags in [
        ("plain", "PLAIN", []),
        ("peer", "SERIALBOX", peer.FLAGS),
        ("relinked", "SERIALBOX", ours),
        ("put_var", "NETCDF", netcdf),
    ]:
        sh(FC, "-O2", f"-D{define}", source, *flags, "-o", name)
    for backend, flags in [("netcdf", []), ("serialbox", peer.FLAGS)]:
        options = f"--routine offer --calls all --store out --backend {backend}"
        build_captured("write.F90", options, backend, backend=backend, libraries=flags)


def heap_of_diff(a, b):
    tracemalloc.start()
    assert diff(fortap.open(a), fortap.open(b), Options()).equal
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def archives(megabytes):
    """Serialbox has just written ./out."""
    os.rename("out", "archive")
    os.symlink("archive", "out")
    theirs = seconds(read_peer, 2)
    os.remove("out")
    points = fortap.open("archive").savepoints
    ours = seconds(lambda: sum(p[n].sum() for p in fortap.open("archive").savepoints for n in p))
    report(f"read and sum {len(points) * 4} fields: Serialbox", megabytes / theirs, "MB/s")
    report("read and sum: fortap", megabytes / ours, "MB/s")
    report("read against Serialbox", theirs / ours, "x", at_least=4)
    for to in ("serialbox", "netcdf", "native"):
        converted = seconds(lambda to=to: sh(FORTAP, "convert", "archive", "copy", "--to", to), 1)
        report(f"convert to {to}", megabytes / converted, "MB/s")
        if to == "serialbox":
            files = [(path, Path("copy", path.name)) for path in Path("archive").glob("*.dat")]
            cmp = seconds(lambda files=files: [sh("cmp", *pair) for pair in files], 3)
        compared = seconds(lambda: sh(FORTAP, "diff", "archive", "copy"), 3)
        report(f"diff with {to}, against cmp", compared / cmp, "x", at_most=2)
        report(f"diff with {to}: heap", heap_of_diff("archive", "copy"), "MB", at_most=300)
        shutil.rmtree("copy")
    shutil.rmtree("archive")


def large_fields():
    count = scaled(60)
    megabytes = count * LARGE / 1e6
    print(f"{count} fields of 16 MiB")
    theirs, _ = write("peer", count, LARGE, repeats=1)
    archives(megabytes)
    backend, _ = write("serialbox", count, LARGE, repeats=1)
    plain, put_var, netcdf = (
        write(name, count, LARGE)[0] for name in ("plain", "put_var", "netcdf")
    )
    (ours, memory), (twice, _) = (
        write("relinked", count, LARGE),
        write("relinked", count, LARGE, times=2),
    )
    for name, time in [
        ("Serialbox", theirs),
        ("the serialbox backend", backend),
        ("a plain stream", plain),
        ("fortap's m_serialize", ours),
        ("nf90_put_var", put_var),
        ("the netcdf backend", netcdf),
    ]:
        report(f"write: {name}", megabytes / time, "MB/s")
    report("m_serialize against Serialbox", theirs / ours, "x", at_least=10)
    report("m_serialize against a plain stream", plain / ours, "x", at_least=0.8)
    report("m_serialize, each offered twice", ours / twice, "x", at_least=0.7)
    report("m_serialize: extra memory", memory, "MiB", at_most=32)
    report(
        "m_serialize, stride 2: extra memory",
        write("relinked", count, LARGE, 2, repeats=1)[1],
        "MiB",
        at_most=32,
    )
    report("the netcdf backend against nf90_put_var", put_var / netcdf, "x", at_least=0.8)


def small_fields():
    count = scaled(4000)
    print(f"{count:,} fields of 4 KiB, four to a savepoint; Serialbox, being quadratic, gets 4,000")
    theirs = each_small("peer", 4000, repeats=1)
    read_theirs = seconds(read_peer, 3)
    read = seconds(lambda: sum(p[n].sum() for p in fortap.open("out").savepoints for n in p))
    ours, put_var, netcdf = (each_small(name, count) for name in ("relinked", "put_var", "netcdf"))
    for name, time in [
        ("Serialbox", theirs),
        ("fortap's m_serialize", ours),
        ("nf90_put_var", put_var),
        ("the netcdf backend", netcdf),
    ]:
        report(f"each: {name}", time * 1e6, "us")
    report("m_serialize against Serialbox", theirs / ours, "x", at_least=1000)
    report("reading the archive, against Serialbox", read_theirs / read, "x", at_least=2)
    many_fields("relinked")


def directives(tree):
    print("Expanding !$ser")
    lines = ["subroutine s(u)", "real, intent(in) :: u(:)", "!$ser savepoint s", "!$ser data u=u"]
    Path("small.f90").write_text(
        "\n".join([*lines, *["print *, u"] * scaled(50), "end subroutine\n"])
    )

    def timed(tool, repeats, *words):
        def once():
            shutil.rmtree("expanded", ignore_errors=True)
            os.mkdir("expanded")
            subprocess.run([*tool, "-d", "expanded", *words], capture_output=True, check=True)

        return seconds(once, repeats)

    theirs, ours = (timed(tool, 20, "small.f90") for tool in (peer.PP_SER, [FORTAP, "pp-ser"]))
    report("one small file: pp_ser.py", theirs * 1e3, "ms")
    report("one small file: against pp_ser.py", theirs / ours, "x", at_least=1)
    if tree:
        os.mkdir("tree")
        for number, path in enumerate(Path(tree).rglob("*.[fF]90")):
            # pp_ser.py stops at a byte that is not ASCII.
            Path("tree", f"{number}.f90").write_bytes(
                path.read_text("latin-1").encode("ascii", "replace")
            )
        theirs, ours = (
            timed(peer.PP_SER, 1, "-r", "tree"),
            timed([FORTAP, "pp-ser"], 3, "-r", "tree"),
        )
        report("the tree: pp_ser.py", theirs, "s")
        report("the tree: against pp_ser.py", theirs / ours, "x", at_least=10)


def run(options):
    build()
    large_fields()
    small_fields()
    directives(options.tree)
