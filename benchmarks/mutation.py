"""Tests replay's verdicts on any program, with edits that change its output and edits that do not.

`make` finds the edits and stores them as diffs. It does not use fortap. `replay` captures the
unedited program and replays each edit against that. It exits with 1 if a verdict is wrong.
"""

import argparse
import contextlib
import json
import os
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

import harness
from harness import FC, FORTAP, HERE, report, scaled, sh
from mutation_edits import harmless, mutants
from mutation_sources import MAIN, Sources, read

VERDICTS = {0: "equal", 1: "different", 2: "cannot tell"}
ELSEWHERE = "acts outside the captured calls"
FAILED = "fortap crashed or hung"


@dataclass(frozen=True)
class Program:
    tree: str
    build: str
    run: str
    routines: list[str]
    outputs: list[str]
    ignore: str | None = None
    compiler: str = FC


def shell(command, folder, timeout=None, **env):
    """Returns the status, which is None if time ran out, and both streams."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        command, shell=True, cwd=folder, env=os.environ | env, process_group=0, **pipes
    ) as process:
        try:
            streams = process.communicate(timeout=timeout)
            return process.returncode, *(stream.decode("latin-1") for stream in streams)
        except subprocess.TimeoutExpired:
            return None, "", "timed out"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def must(command, folder, **env):
    status, out, errors = shell(command, folder, **env)
    if status:
        sys.exit(f"{command} failed in {folder}:\n{out[-2000:]}{errors[-4000:]}")


def copy(program, folder):
    shutil.rmtree(folder, ignore_errors=True)
    return Path(shutil.copytree(program.tree, folder))


def output(program, folder, timeout=None):
    """What the program wrote, or None if it failed."""
    for pattern in program.outputs:
        for path in folder.glob(pattern):
            path.unlink()
    status, printed, _ = shell(program.run, folder, timeout)
    files = [read(path) for pattern in program.outputs for path in sorted(folder.glob(pattern))]
    lines = "\n".join([printed, *files]).split("\n")
    kept = [line for line in lines if not (program.ignore and re.search(program.ignore, line))]
    return kept if status == 0 else None


def line_counts(program, folder, tree):
    """How often each line runs, by gcov; nothing where the compiler cannot count."""
    copy(program, folder)
    counts = defaultdict(Counter)
    built = shell(program.build, folder, FC=f"{program.compiler} --coverage")[0] == 0
    if built and output(program, folder) is not None and shutil.which("gcov"):
        for data in folder.rglob("*.gcda"):
            found = json.loads(sh("gcov", "--json-format", "--stdout", data))
            for file in found["files"]:
                path = Path(found["current_working_directory"], file["file"]).resolve()
                for line in file["lines"] if path.is_relative_to(folder) else []:
                    counts[tree / path.relative_to(folder)][line["line_number"]] += line["count"]
    return counts


def candidates(program, sources):
    """The mutants and the harmless edits, each by kind, as (statement, changes, facts)."""
    for name in program.routines:
        if sources.routines.count(name) != 1:
            sys.exit(f"{program.tree} must have exactly one routine called {name}")
    reached = {name: sources.reached(name) for name in program.routines}
    outside = sources.reached(MAIN, barred=frozenset(program.routines))
    owned = defaultdict(list)
    for statement in dict.fromkeys(sources.statements):
        owned[statement.path, statement.owner].append(statement)
    shared = {(s.path, s.start) for s in sources.statements if s.owner in outside}
    pools = {"mutant": defaultdict(list), "harmless": defaultdict(list)}
    for (path, owner), statements in owned.items():
        routines = [name for name in program.routines if owner in reached[name]]
        kinds = {statement.kind for statement in statements}
        if not routines or ("header" in kinds and "action" not in kinds):
            continue
        text = read(path)
        for statement in statements:
            is_shared = (path, statement.start) in shared
            if statement.kind == "default" and is_shared:
                continue  # the callers make such objects, so this is an input
            facts = {"owner": owner, "routines": routines, "shared": is_shared}
            edits = {
                "mutant": mutants(statement),
                "harmless": harmless(statement, statements, text),
            }
            for group, found in edits.items():
                for kind, changes in found:
                    pools[group][kind].append((statement, changes, {"kind": kind, **facts}))
    return pools


def drawn(pool, chance):
    """All of the pool in random order, taking the kinds in turn."""
    turns = [chance.sample(edits, len(edits)) for _, edits in sorted(pool.items())]
    while turns := [edits for edits in turns if edits]:
        yield from (edits.pop() for edits in turns)


@contextlib.contextmanager
def changed(statement, changes):
    text = original = read(statement.path)
    for low, high, new in sorted(changes, reverse=True):
        text = text[: statement.start + low] + new + text[statement.start + high :]
    statement.path.write_bytes(text.encode("latin-1"))
    try:
        yield
    finally:
        statement.path.write_bytes(original.encode("latin-1"))


def make(program, folder, wanted, seed, scratch):
    if folder.exists() and any(folder.iterdir()):
        sys.exit(f"{folder} is not empty; choose another folder for the edits")
    tree = copy(program, scratch / "plain")
    sources = Sources(tree, line_counts(program, scratch / "counted", tree))
    pools = candidates(program, sources)
    must(program.build, tree, FC=program.compiler)
    must(program.run, tree)
    start = time.monotonic()
    expected = output(program, tree)
    limit = 5 + 10 * (time.monotonic() - start)
    if expected is None or expected != output(program, tree):
        sys.exit("the program's output differs between runs; give --ignore for those lines")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "program.json").write_text(json.dumps(asdict(program), indent=1))
    for group, pool in pools.items():
        edits, seen, kept, tried = drawn(pool, random.Random(seed)), set(), 0, 0
        # File by file within a batch, so that a build has one file to compile and not two.
        while batch := [edit for _, edit in zip(range(wanted[group] - kept), edits, strict=False)]:
            for statement, changes, facts in sorted(batch, key=lambda edit: edit[0].path):
                name = statement.path.relative_to(tree)
                with changed(statement, changes):
                    labels = ["--label", f"a/{name}", "--label", f"b/{name}"]
                    words = ["diff", "-au", *labels, Path(program.tree, name), statement.path]
                    diff = subprocess.run(words, capture_output=True).stdout
                    if not diff or diff in seen:
                        continue
                    seen.add(diff)
                    tried += 1
                    if shell(program.build, tree, FC=program.compiler)[0]:
                        continue
                    found = output(program, tree, limit)
                if found is not None and (found == expected) == (group == "harmless"):
                    kept += 1
                    head = json.dumps(facts).encode() + b"\n"  # patch passes over it
                    (folder / f"{group}-{kept:03}.diff").write_bytes(head + diff)
        print(f"{group}: kept {kept} of {tried} edits tried", flush=True)


@contextlib.contextmanager
def patched(tree, edit):
    sh("patch", "--binary", "-p1", "-d", tree, "-i", edit)
    try:
        yield
    finally:
        sh("patch", "--binary", "-p1", "-d", tree, "-i", edit, "--reverse")


def capture(program, tree, store):
    settings = tree / "fortap.toml"
    launcher = f"{FORTAP} fc {program.compiler}"
    must(program.build, tree, FC=launcher, FORTAP_CONFIG=str(settings))
    shutil.rmtree(store, ignore_errors=True)
    must(program.run, tree, FORTAP_STORE=str(store))
    return store


def fields(savepoint):
    names = savepoint.keys()
    return {name: bytes(savepoint.raw(name)) for name in names}


def differing(first, second):
    """The fields whose bytes differ, for each savepoint that both captures have."""
    import fortap

    ours, theirs = (
        {(sp.name, sp.rank, str(sp.meta)): sp for sp in fortap.open(store).savepoints}
        for store in (first, second)
    )
    found = {}
    for key in ours.keys() & theirs.keys():
        a, b = fields(ours[key]), fields(theirs[key])
        found[key] = {name for name in a | b if a.get(name) != b.get(name)}
    return found


def acts_in_a_call(facts, moved, noise):
    """Whether some call took the same inputs, but for the edited variable, to other outputs."""
    moved = {key: names - noise.get(key, set()) for key, names in moved.items()}
    for (savepoint, *call), outputs in moved.items():
        if savepoint.endswith("_out") and outputs:
            inputs = moved.get((savepoint.removesuffix("out") + "in", *call), set())
            if all(name.split("::")[-1].split("%")[0] == facts["owner"] for name in inputs):
                return True
    return False


def replay(folder, edits, scratch):
    program = Program(**json.loads((folder / "program.json").read_text()))
    built, tree = copy(program, scratch / "captured"), copy(program, scratch / "edited")
    (built / "fortap.toml").write_text(f'routine = {json.dumps(program.routines)}\ncalls = "all"\n')
    store = capture(program, built, scratch / "capture")
    noise = differing(store, capture(program, built, scratch / "again"))
    command = shlex.join([FORTAP, "replay", str(store), str(tree), "--timeout", "60"])
    must(command, scratch)
    counts = {"mutant": Counter(), "harmless": Counter()}
    # File by file, as in make.
    for edit in sorted(edits, key=lambda edit: read(edit).split("\n")[1]):
        facts, group = json.loads(read(edit).split("\n")[0]), edit.name.split("-")[0]
        routines = "".join(f" --routine {name}" for name in facts["routines"])
        with patched(tree, edit):
            status, out, errors = shell(command + routines, scratch, 900)
        verdict = FAILED if "Traceback" in errors else VERDICTS.get(status, FAILED)
        if (group, verdict) == ("mutant", "equal") and facts["shared"]:
            with patched(built, edit):
                moved = differing(store, capture(program, built, scratch / "again"))
            verdict = verdict if acts_in_a_call(facts, moved, noise) else ELSEWHERE
        counts[group][verdict] += 1
        edit.with_suffix(".log").write_text(f"{verdict}\n{out}{errors}")
        if verdict != {"mutant": "different", "harmless": "equal"}[group]:
            print(f"{edit} ({facts['kind']}): {verdict}", flush=True)
    for group, wrong in [("mutant", "equal"), ("harmless", "different")]:
        report(f"{group} edits", counts[group].total() - counts[group][ELSEWHERE])
        for verdict in VERDICTS.values():
            limit = 0 if verdict == wrong else None
            report(f"  {verdict}", counts[group][verdict], at_most=limit)
    report(f"left out: {ELSEWHERE}", counts["mutant"][ELSEWHERE])
    report(FAILED, sum(found[FAILED] for found in counts.values()), at_most=0)


def run(_):
    print("Edits to the example model")
    program = Program(
        tree=str(HERE.parent / "examples/shallow_water"),
        build="$FC -O0 shallow_water.f90 main.f90 -o model",
        run="./model",
        routines=["advance"],
        outputs=[],
    )
    folder, scratch = Path("edits").resolve(), Path.cwd()
    make(program, folder, {"mutant": scaled(20), "harmless": scaled(8)}, 0, scratch)
    replay(folder, sorted(folder.glob("*.diff")), scratch)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(dest="step", required=True)
    making, replaying = steps.add_parser("make"), steps.add_parser("replay")
    for step in making, replaying:
        step.add_argument("folder", type=lambda path: Path(path).resolve(), help="of the edits")
    add = making.add_argument
    add("--tree", required=True, type=os.path.abspath, help="clean sources; only copies are built")
    add("--build", required=True, help="a shell command that compiles what changed with $FC")
    add("--run", required=True, help="a shell command; what it prints is the program's output")
    add("--routine", required=True, action="append", type=str.lower, help="one to capture")
    add("--output", action="append", default=[], help="a pattern of files that are output too")
    add("--ignore", help="a regular expression for lines of output that vary, such as timings")
    add("--mutants", type=int, default=500)
    add("--harmless", type=int, default=100)
    add("--seed", type=int, default=0)
    replaying.add_argument("edits", nargs="*", help="such as mutant-007; default: all")
    replaying.add_argument("--sample", type=int, help="replay only so many")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        if given.step == "make":
            program = Program(
                given.tree, given.build, given.run, given.routine, given.output, given.ignore
            )
            wanted = {"mutant": given.mutants, "harmless": given.harmless}
            make(program, given.folder, wanted, given.seed, scratch)
        else:
            named = [given.folder / f"{Path(edit).stem}.diff" for edit in given.edits]
            edits = named or sorted(given.folder.glob("*.diff"))
            if not edits or not all(edit.is_file() for edit in edits):
                parser.error(f"{given.folder} does not hold those edits; `make` stores them")
            size = min(given.sample or len(edits), len(edits))
            replay(given.folder, random.Random(0).sample(edits, size), scratch)
    sys.exit(bool(harness.missed))


if __name__ == "__main__":
    main()
