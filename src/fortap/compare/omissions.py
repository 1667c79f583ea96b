"""The outputs of a call that its capture lacks, in whole or in part."""

from collections.abc import Iterator

from fortap.compare.fields import WILD, Comparer
from fortap.compare.survey import survey_of
from fortap.store.contents import NO_STORAGE
from fortap.store.savepoint import Savepoint
from fortap.store.writes import knows_writes, may_write

_NOT_OMISSIONS = (*NO_STORAGE, WILD, "excluded")
_REASON = "the call may change it, and that cannot be compared; --ignore {} accepts this"


def omissions(start: Savepoint, end: Savepoint) -> Iterator[tuple[str, str]]:
    """Each one's name, and what is lacking."""
    site = start.site
    # An intent(in) argument can still lead to an output, as a C pointer does.
    missing = {**(start.missing if knows_writes(site) else {}), **end.missing}
    for name, why in missing.items():
        is_absent = why in _NOT_OMISSIONS or "from an INSERT" in why  # not in this build
        if not is_absent and may_write(site, name):
            yield name, f"was left out ({why})"
    sized = {line.partition("=")[0] for line in site.get("extent", "").splitlines()}
    for name in site.get("open_ended", "").splitlines():
        if name not in sized and name in end and may_write(site, name):
            remedy = f"if that stands for any size, give --extent {name}=EXPRESSION"
            yield name, f"was captured with a last dimension of 1 ({remedy})"
    for name in sorted(survey.overrun) if (survey := survey_of(end)) else ():
        yield name, "was cut short (the call writes outside its bounds)"
    for line in site.get("gaps", "").splitlines():
        name, _, why = line.partition(" ")
        if may_write(site, name):
            yield name.rpartition("::")[2], f"was not captured whole {why}"


def doubt_omissions(comparer: Comparer, start: Savepoint) -> None:
    for name, what in omissions(start, comparer.at):
        if comparer.wants(name):
            comparer.report.uncompared.pop(name, None)
            comparer.add(name, "omitted", what, _REASON.format(name))
