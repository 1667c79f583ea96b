"""From the targets in one file to its new text."""

from fortap.capture.backends.native import native_hook, stamp
from fortap.capture.targets import Target
from fortap.errors import say
from fortap.rewrite.defines import defines_guard
from fortap.rewrite.hooks import hook_edits
from fortap.rewrite.render import render
from fortap.settings import Settings


def instrument(
    targets: list[Target], settings: Settings, *, guard_defines: bool = False, plan_id: str = ""
) -> bytes:
    """`guard_defines` is for text that the user compiles; `plan_id` is for the launcher."""
    source = targets[0].routine.source
    hooks = [native_hook(routine, region, settings, plan_id) for routine, region in targets]
    scopes = [target.routine.scope for target in targets]
    prologue = defines_guard(source, scopes) if guard_defines else []
    epilogue = [line for t in targets for line in stamp(t.region, plan_id)] if plan_id else []
    text = render(source, hook_edits(hooks), prologue, epilogue)
    for target in targets:
        for warning in target.warnings():
            say(warning)
    return text
