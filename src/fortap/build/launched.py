"""The launcher's slow path: commands that compile a file which needs edits, or that link."""

import contextlib
import io
import os
import re
import subprocess
import tempfile
from collections.abc import Container
from pathlib import Path

from fortap import cache
from fortap.build.command import Command
from fortap.build.copies import heap_flags, home_flag, portable_flags, standard_flags, write_copy
from fortap.build.counting import counting_flags
from fortap.build.link_check import check_inputs, check_output
from fortap.build.linking import libraries_of, library_files, link_inputs, symbols_in, tie_together
from fortap.build.manifest import Manifest
from fortap.build.planning import program_for
from fortap.build.plans import check_plans, plan_of
from fortap.build.provenance import Input, inputs_in, manifest_of
from fortap.build.receipts import Receipt, append, append_to_objects, receipts_for
from fortap.build.rewriting import Rewritten, rewrite_all
from fortap.build.roster import Roster, may_hold_target, roster_for
from fortap.build.runtime import Runtime, runtime_for, sources_digest
from fortap.capture.frontends.stencil.planning import Planner, stencil_warnings
from fortap.capture.instrument import Build, Duties
from fortap.capture.targets import Refused, planned_in, warnings_for
from fortap.errors import FortapError, say
from fortap.memory.selection import is_excluded
from fortap.model.program import Program
from fortap.model.sources import find_files, is_compilable
from fortap.model.types import Types
from fortap.model.usage import Analysis
from fortap.settings import Settings, find_config, read_config
from fortap.source.flags import Flags
from fortap.source.search import may_have_directives, may_have_stencils, may_use_out_of_core

_LOOKED_UP = re.compile(r"fortap_(layout|storage)_")


def _plan_id(settings: Settings) -> str:
    portable = settings._replace(
        routine=tuple(sorted(settings.routine)),
        granule=tuple(sorted(map(os.path.realpath, settings.granule))),
        skip_routine=tuple(sorted(settings.skip_routine)),
        source=(),
        fflags=(),
    )
    return cache.digest(portable, sources_digest())[:12]


def _recorded_flags(command: Command, others: Flags) -> list[str]:
    own = portable_flags([word for a in command.arguments if a.option for word in a.words])
    return own + [macro for macro in others.macros if macro not in own]


def _must_be_read(path: str, settings: Settings, flags: Flags) -> bool:
    has_stencils = settings.captures_stencils and may_have_stencils(path, flags)
    return (
        has_stencils or may_hold_target(path, settings, flags) or may_have_directives(path, flags)
    )


def _rewrite(
    command: Command,
    paths: list[str],
    program: Program,
    settings: Settings,
    roster: Roster,
    out_of_core: bool,
) -> dict[str, Rewritten]:
    analysis = Analysis(Types(program))
    build = Build(
        _recorded_flags(command, program.flags), _plan_id(settings), out_of_core=out_of_core
    )
    targets, refused = {}, Refused()
    for path in paths:
        try:
            program.source(path)
        except FortapError as error:
            if _must_be_read(path, settings, command.flags):
                raise
            refused |= {path: error} if settings.sweeps else {}
            continue  # the compiler may well accept it, and the link checks what is missing
        targets[path], passed_over = planned_in(analysis, path, settings)
        refused |= passed_over
    planned = [target for found in targets.values() for target in found]
    for warning in warnings_for(planned, refused, program) if planned or refused else ():
        say(warning)
    planner = Planner(analysis.types, settings)
    stencils = {
        path: planner.stencils_in(path) if settings.captures_stencils else [] for path in targets
    }
    for warning in stencil_warnings([s for found in stencils.values() for s in found]):
        say(warning)
    owners = {(o.kind, o.name) for target in planned for o in target.region.owners} | roster.owners
    duties = {
        path: Duties(targets[path], owners, stencils[path]) if path in targets else None
        for path in (command.sources if settings.profiles_memory or out_of_core else targets)
    }
    return rewrite_all(duties, analysis.types, settings, build)


def _plan_again(command: Command, settings: Settings | None) -> dict[str, str]:
    """In the directory where the command ran, and without repeating its warnings."""
    if settings is None:
        paths = (find_config(start) for start in (".", *map(os.path.dirname, command.sources)))
        settings = read_config(path) if (path := next(filter(None, paths), None)) else Settings()
    with contextlib.redirect_stderr(io.StringIO()):
        program = program_for(command, settings, roster := roster_for(command, settings))
        rewritten = _rewrite(command, command.sources, program, settings, roster, False)
    return {path: result.plan for path, result in rewritten.items()}


def compile_and_link(
    command: Command,
    candidates: list[str],
    settings: Settings | None,
    roster: Roster,
    out_of_core: bool,
) -> int:
    receipts = receipts_for(command)
    program = program_for(command, settings, roster)
    # A module of the same name in another project may have left the mark.
    out_of_core = out_of_core and (
        any(may_use_out_of_core(path, command.flags) for path in command.sources)
        or program.has_out_of_core
    )
    rewritten = (
        _rewrite(command, candidates, program, settings, roster, out_of_core) if settings else {}
    )
    for path, result in rewritten.items():
        if result.plan and path in receipts:
            receipts[path] = receipts[path]._replace(plan=plan_of(result.plan, program))
    with tempfile.TemporaryDirectory(prefix="fortap-") as scratch:
        copies = {
            path: write_copy(Path(scratch, str(number)), path, result.text)
            for number, (path, result) in enumerate(rewritten.items())
        }
        words = _words(command, program, copies, settings, out_of_core or _profiles(settings))
        words += heap_flags(words, program) if out_of_core else []
        if command.links:
            generated = {
                name: path for path, result in rewritten.items() for name in result.symbols
            }
            status = _link(command, words, generated, program, settings, receipts, Path(scratch))
        else:
            status = subprocess.call(words, close_fds=False)
    if status == 0:
        append_to_objects(command, receipts)
    _restore_dependency_files(command, copies)
    return status if status >= 0 else 128 - status


def _link(
    command: Command,
    words: list[str],
    generated: dict[str, str],
    program: Program,
    settings: Settings | None,
    receipts: dict[str, Receipt],
    scratch: Path,
) -> int:
    output = command.value("-o") or "a.out"
    linked = symbols_in(files := link_inputs(command))
    defined = linked.defined | generated
    inputs = [*(Input(receipt, "") for receipt in receipts.values()), *inputs_in(files)]

    def manifest() -> Manifest:
        tree = find_files(settings.source if settings else (), is_compilable)
        return manifest_of(inputs, library_files(libraries_of(command), program.compiler), tree)

    try:
        if command.value("-shared") is None:  # a library is checked with each program that uses it
            check_inputs(defined, program, settings, _plan_id(settings) if settings else "", output)
            compiled = [each.receipt for each in inputs if each.receipt]
            check_plans(compiled, lambda earlier: _plan_again(earlier, settings))
        added = [
            *tie_together(command, linked, defined, scratch, manifest),
            *_runtime(program, settings, linked.undefined).libs,
            # The runtime looks up the procedures that describe modules.
            *["-rdynamic"] * any(map(_LOOKED_UP.match, defined)),
        ]
        status = subprocess.call([*words, *added], close_fds=False)
        if status == 0 and command.value("-shared") is not None:
            append(output, [each.receipt for each in inputs if each.receipt])
        if status == 0 and settings:
            check_output(symbols_in([output]).defined, program, settings)
    except FortapError:
        if os.path.isfile(output):
            os.remove(output)  # or the next `make` could take it for good
        raise
    return status


def _profiles(settings: Settings | None) -> bool:
    return bool(settings and settings.profiles_memory)


def _runtime(
    program: Program, settings: Settings | None, undefined: Container[str] = ()
) -> Runtime:
    backend = settings.backend if settings else "native"
    return runtime_for(program.compiler, "netcdf" if "fortap_use_netcdf" in undefined else backend)


def _words(
    command: Command,
    program: Program,
    copies: dict[str, str],
    settings: Settings | None,
    needs_runtime: bool,
) -> list[str]:
    if not copies and not ((command.flags.ser or needs_runtime) and command.sources):
        return [*command.words]
    given = [
        word if argument.option else copies.get(word, word)
        for argument in command.arguments
        for word in argument.words
    ]
    homes, count = dict.fromkeys(map(home_flag, copies)), len(program.compiler.command)
    lifted = dict.fromkeys(w for path in copies for w in standard_flags(given, path, program))
    added = [*lifted, *_runtime(program, settings).fflags]
    if settings and not all(is_excluded(settings, path) for path in command.sources):
        added += counting_flags(program.compiler, settings.memory_accesses)
    return [*given[:count], *homes, *given[count:], *added]


def _restore_dependency_files(command: Command, copies: dict[str, str]) -> None:
    """Under -MD, the compiler has named the copy, which is gone, as a prerequisite."""

    def spelled(path: str) -> bytes:
        return os.fsencode(path.replace("$", "$$").replace(" ", "\\ ").replace("#", "\\#"))

    if not any(argument.option in ("-MD", "-MMD") for argument in command.arguments):
        return
    for path, copy in copies.items():
        stems = [command.value("-o") or "", os.path.basename(path)]
        for name in {command.value("-MF") or "", *(f"{os.path.splitext(s)[0]}.d" for s in stems)}:
            if os.path.isfile(name) and spelled(copy) in (rules := Path(name).read_bytes()):
                Path(name).write_bytes(rules.replace(spelled(copy), spelled(path)))
