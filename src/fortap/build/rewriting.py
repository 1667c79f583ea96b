"""Runs the passes over files, and gives their new text.

A pass is imported only if it runs: the launcher starts once for each file.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fortap import cache
from fortap.build.copies import ORIGIN
from fortap.capture import symbols
from fortap.capture.frontends.ser.calls import Options
from fortap.capture.frontends.ser.expand import expand
from fortap.capture.instrument import Build, Duties, add_capture
from fortap.errors import say
from fortap.model.types import Types
from fortap.progress import with_progress
from fortap.rewrite.changes import Changes
from fortap.rewrite.defines import defines_guard
from fortap.rewrite.edits import Insert, Place
from fortap.rewrite.expansions import expansions_guard
from fortap.rewrite.folding import Form, fold
from fortap.rewrite.render import render
from fortap.rewrite.speller import export_code
from fortap.settings import Settings
from fortap.source.file import SourceFile
from fortap.source.text import original_of
from fortap.source.verbatim import mentions_ser

_PLAN_COMMAND = re.compile(r"""\s*call fortap\w*_plan\(['"](.*)['"]\)$""")
_PARALLEL_FROM = 16
_MOST_WARNINGS = 10


class Rewritten(NamedTuple):
    text: bytes
    symbols: list[str]  # of the generated procedures
    plan: str = ""  # a digest of what its routines capture


_inherited: tuple[Mapping[str, Duties | None], Types, Settings, Build]  # by forked workers


def rewrite_all(
    duties: Mapping[str, Duties | None], types: Types, settings: Settings, build: Build
) -> dict[str, Rewritten]:
    """Each file comes with its duties for a capture, if any. Gives the files that change."""
    global _inherited
    _inherited = duties, types, settings, build
    if len(duties) < _PARALLEL_FROM or not (settings.profiles_memory or build.out_of_core):
        results = list(with_progress(map(_rewrite, duties), len(duties), "instrumenting"))
    else:
        from fortap.parallel import process_map

        results = process_map(_rewrite, list(duties), "instrumenting")
    omissions = [omission for _, found in results for omission in found]
    for omission in omissions[:_MOST_WARNINGS]:
        say(f"warning: {omission}")
    if len(omissions) > _MOST_WARNINGS:
        say(f"warning: {len(omissions) - _MOST_WARNINGS} more; `fortap plan --memory` lists them")
    return {path: result for path, (result, _) in zip(duties, results, strict=True) if result}


def _rewrite(path: str) -> tuple[Rewritten | None, list[str]]:
    duties, types, settings, build = _inherited
    changes, omissions = Changes(), []
    if build.out_of_core:  # first: the other passes describe the arrays that it allocates
        from fortap.outofcore.instrument import add_out_of_core

        add_out_of_core(changes, path, types)
    if settings.profiles_memory:
        from fortap.memory.instrument import add_memory

        omissions = list(map(str, add_memory(changes, path, types, settings).omissions))
    if (own := duties[path]) is not None:
        origin = original_of(path, types.program.source(path).listing.root.text)
        recorded = build._replace(fflags=[*build.fflags, ORIGIN + origin])
        add_capture(changes, path, own, types, settings, recorded)
    elif not changes.touched:
        return None, omissions
    return _rendered(types.program.source(path), changes, settings, build), omissions


def _plan_digest(generated: Sequence[str]) -> str:
    """Of all that the plans tell the runtime, less what only says how the code was built."""
    commands = (found[1] for found in map(_PLAN_COMMAND.match, generated) if found)
    text = "".join(command.removeprefix("site ") for command in commands)
    return text and cache.digest(re.sub(r";(?:code|fc|fflags)=[^;|]*", "", text))


def _rendered(
    source: SourceFile, changes: Changes, settings: Settings, build: Build
) -> Rewritten | None:
    path = source.path
    acts = source.flags.ser and not (build.by_user and settings.backend == "pp_ser")
    # An edit, though empty, brings an include's directives into this changes.
    parts = dict.fromkeys(source.listing.inclusions) if acts else {}
    changes.edits += [Insert(Place(part, 1), [], 0) for part in parts if mentions_ser(part.text)]
    if not changes.touched and not changes.edits:
        return None
    prologue = defines_guard(source, changes) if build.by_user and changes.touched else []
    own = [] if acts or build.by_user else changes.directives
    width = source.flags.fixed_width if source.fixed else source.flags.free_width
    real = any(os.path.isfile(f"{d}/m_serialize.mod") for d in source.flags.include_dirs)
    options = Options(source.fixed, width, for_serialbox=real, markers=build.markers)
    exports = [line for each in changes.exported for line in export_code(*each, build.is_portable)]
    external = [*exports, *changes.external, *([] if own else changes.directives)]
    text = render(source, edits := changes.all_edits(), prologue, external, build.markers)
    if build.by_user or not build.markers:  # it is compiled later, and perhaps after edits
        guard = expansions_guard(source, changes, edits)
        text += "".join(f"{line}\n" for line in guard).encode("latin-1")
    if acts:
        text = expand(text.decode("latin-1"), path, options).encode("latin-1")
    elif own:  # the backend's directives alone: the user's could change the results
        lines = (
            line for statement in own for line in fold(statement, Form(source.fixed, width), 0)
        )
        text += expand("\n".join([*lines, ""]), path, options._replace(markers=False)).encode(
            "latin-1"
        )
    in_modules = (line for each in changes.in_modules.values() for line in each.in_module)
    return Rewritten(text, symbols.defined_by([*in_modules, *external]), _plan_digest(external))
