"""Indexing a large tree, and what the launcher adds to a compilation."""

import shlex
import shutil
from pathlib import Path

from harness import FC, FORTAP, HERE, best_times, report, scaled, seconds, sh


def generate(folder, files, copies=20):
    """850 files have about as many lines as ICON. All need preprocessing."""
    lines = (HERE.parent / "examples/shallow_water/shallow_water.f90").read_text().splitlines()
    body = "\n".join(lines[lines.index("contains") + 1 : -1])
    folder.mkdir()
    (folder / "kinds.h").write_text("#define WP 8\n")
    for number in range(files):
        routines = (
            body.replace("advance", f"advance_{number}_{n}").replace("fill_halo", f"halo_{n}")
            for n in range(copies)
        )
        head = "integer, parameter :: wp = WP\nreal, parameter :: gravity = 9.81\ncontains"
        text = f'#include "kinds.h"\nmodule m{number}\n{head}\n{"".join(routines)}\nend module\n'
        (folder / f"m{number}.F90").write_text(text)


def run(options):
    generate(Path("tree"), scaled(850))
    tree, routine = options.tree or "tree", options.routine or "advance_1_1"
    count = sum(path.read_bytes().count(b"\n") for path in Path(tree).rglob("*.[fF]90"))
    print(f"`fortap plan` on {options.tree or 'a generated tree'}: {count:,} lines")

    def plan():
        flags = shlex.split(options.fflags)
        sh(FORTAP, "plan", tree, "--routine", routine, *flags, FORTAP_CACHE="index-cache")

    def cold():
        shutil.rmtree("index-cache", ignore_errors=True)
        plan()

    report("cold index", seconds(cold, 2), "s", at_most=scaled(8))
    # Planning a routine with many callees adds to the time of the index.
    report("warm index", seconds(plan), "s", at_most=scaled(2 if options.routine else 0.5))

    print("The launcher")
    Path("fortap.toml").write_text('routine = "advance_1_1"\nsource = "tree"\n')
    sh(FORTAP, "fc", FC, "-S", "tree/m1.F90")  # the first of a build makes the index
    for name, path, most in [
        ("needs no edit", "tree/m2.F90", 50),
        ("is edited", "tree/m1.F90", None),
    ]:
        # -S with no optimisation keeps the compiler's own time, and so its noise, small.
        command = [FC, "-S", path]
        times = best_times({"plain": command, "launched": [FORTAP, "fc", *command]}, 15)
        report(
            f"added to a file of 900 lines that {name}",
            (times["launched"] - times["plain"]) * 1e3,
            "ms",
            at_most=most,
        )
