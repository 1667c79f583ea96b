"""What to capture and profile. The command line and fortap.toml both end up here."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from fortap.errors import FortapError, Location, suggestion
from fortap.source.flags import arguments

CONFIG_NAME = "fortap.toml"
BACKENDS = ("native", "pp_ser", "serialbox", "netcdf")
ACCESS_MODES = ("exact", "sampled")

_NAME = r"[A-Za-z][\w$]{0,62}"
_ROUTINES = r"(?:::)?[A-Za-z*?][\w$*?]{0,62}(?:::[A-Za-z*?][\w$*?]{0,62})*"
_RANGE = re.compile(r" *(\d{1,18}) *(?:- *(\d{0,18}) *(?:: *(\d{1,18}) *)?)?", re.A)


class Scoped(NamedTuple):
    """`[ROUTINE:][KEY=]EXPRESSION`, as given to --when, --meta and --extent."""

    routine: str
    key: str
    expression: str


class Settings(NamedTuple):
    routine: tuple[str, ...] = ()
    granule: tuple[str, ...] = ()
    skip_routine: tuple[str, ...] = ()
    stencils: bool = False
    stencil_package: tuple[str, ...] = ()
    calls: str = ""
    when: tuple[Scoped, ...] = ()
    meta: tuple[Scoped, ...] = ()
    extent: tuple[Scoped, ...] = ()
    all_components: bool = False
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    ranks: str = "all"
    rank_from: str = ""
    backend: str = "native"
    store: str = "capture"
    prefix: str = ""
    ser: bool = False
    memory: bool = False
    memory_accesses: str = ""
    memory_include: tuple[str, ...] = ()
    memory_exclude: tuple[str, ...] = ()
    source: tuple[str, ...] = ()
    fflags: tuple[str, ...] = ()

    @property
    def names_routines(self) -> bool:
        return bool(self.routine or self.granule)

    @property
    def sweeps(self) -> bool:
        return any(map(is_pattern, self.routine))

    def skips(self, qualified: str) -> bool:
        """A routine that is asked for by name is never skipped."""
        return any(names_routine(r, qualified) for r in self.skip_routine) and not any(
            names_routine(r, qualified) for r in self.routine if not is_pattern(r)
        )

    @property
    def captures_stencils(self) -> bool:
        return self.stencils or bool(self.stencil_package)

    @property
    def captures(self) -> bool:
        return self.names_routines or self.captures_stencils

    @property
    def profiles_memory(self) -> bool:
        return self.memory or bool(
            self.memory_accesses or self.memory_include or self.memory_exclude
        )

    @property
    def names_a_pass(self) -> bool:
        return self.captures or self.ser or self.profiles_memory


_SCOPED = ("when", "meta", "extent")


def plain_fields(settings: Settings) -> tuple[Any, ...]:
    plain: dict[str, Any] = {key: tuple(map(tuple, getattr(settings, key))) for key in _SCOPED}
    return tuple(settings._replace(**plain))


def from_plain_fields(fields: tuple[Any, ...]) -> Settings:
    settings = Settings(*fields)
    named: dict[str, Any] = {
        key: tuple(map(Scoped._make, getattr(settings, key))) for key in _SCOPED
    }
    return settings._replace(**named)


def is_pattern(request: str) -> bool:
    return "*" in request or "?" in request


def names_routine(request: str, qualified: str) -> bool:
    if not is_pattern(request):
        return f"::{qualified}" == request or f"::{qualified}".endswith(f"::{request}")
    from fnmatch import fnmatchcase

    wanted, parts = request.split("::"), ["", *qualified.split("::")]
    return len(wanted) < len(parts) + (not wanted[0]) and all(
        map(fnmatchcase, reversed(parts), reversed(wanted))
    )


def _selection(key: str, text: str, lowest: int) -> str:
    for item in text.split(",") if text != "all" else []:
        found = _RANGE.fullmatch(item)
        if (
            not found
            or not lowest <= int(found[1]) <= int(found[2] or found[1])
            or not int(found[3] or 1)
        ):
            raise FortapError(
                f"cannot read {key} {text!r}",
                f"Give `all`, or numbers and ranges from {lowest}, such as 1,5-8 or 10-:10.",
            )
    return text


def _scoped(key: str, text: str) -> Scoped:
    assigned = "" if key == "when" else rf"\s*({_NAME})\s*="
    found = re.fullmatch(rf"\s*(?:({_ROUTINES})\s*:(?!:))?(?:{assigned or '()'})(.+)", text, re.A)
    if not found:
        form = "CONDITION" if key == "when" else "NAME=EXPRESSION"
        raise FortapError(f"cannot read {key} {text!r}", f"Give {form} or ROUTINE:{form}.")
    if key == "meta" and found[2] in ("call", "rank"):
        raise FortapError(f"fortap itself sets `{found[2]}`", "Choose another key for meta.")
    name = found[2].lower() if key == "extent" else found[2]
    return Scoped((found[1] or "").lower(), name, found[3].strip())


def _texts(key: str, value: object) -> list[str]:
    if isinstance(value, dict) and key in ("meta", "extent"):
        return [f"{name}={text}" for name, given in value.items() for text in _texts("", given)]
    items = value if isinstance(value, list | tuple) else [value]
    if not all(type(item) in (str, int) for item in items):
        raise FortapError(f"{key or 'a value'} must be a string or a list of strings")
    return [str(item) for item in items]


def split_words(option: str, text: str) -> list[str]:
    import shlex

    try:
        return shlex.split(text)
    except ValueError as error:
        raise FortapError(f"cannot read {option}: {error}", "Close the quotation.") from None


def _flags(texts: list[str], base: str) -> tuple[str, ...]:
    words = [word for text in texts for word in split_words("fflags", text)]
    return tuple(
        word
        for option, value, spelled in arguments(words)
        for word in (["-I" + os.path.join(base, value)] if option == "-I" else spelled)
    )


def _value(key: str, given: object, base: str) -> object:
    if key in ("all_components", "ser", "stencils", "memory"):
        if not isinstance(given, bool):
            raise FortapError(f"{key.replace('_', '-')} must be true or false")
        return given
    texts = _texts(key, given)
    if key == "fflags":
        return _flags(texts, base)
    if key in ("include", "exclude"):
        for text in texts:
            if not re.fullmatch(r"[\w$*?:]+(%[\w$*?]+)*", text.strip(), re.A):
                remedy = "Give a name such as grid%area or mo_grid::*, with no subscripts."
                raise FortapError(f"cannot read {key} {text!r}", remedy)
        return tuple(text.strip().lower() for text in texts)
    if key in ("memory_include", "memory_exclude"):
        return tuple(texts)
    if key in ("calls", "ranks"):
        return _selection(key, ",".join(texts).strip(), lowest=int(key == "calls"))
    if key in _SCOPED:
        return tuple(_scoped(key, text) for text in texts)
    if key in ("source", "granule"):
        return tuple(os.path.normpath(os.path.join(base, text)) if base else text for text in texts)
    if key == "stencil_package":  # a module's name, or a path
        is_path = [text.endswith(".py") or "/" in text for text in texts]
        return tuple(
            os.path.abspath(os.path.join(base, t)) if p else t
            for t, p in zip(texts, is_path, strict=True)
        )
    if key in ("routine", "skip_routine"):
        for text in texts:
            if not re.fullmatch(_ROUTINES, text.strip(), re.A):
                remedy = "Give NAME or MODULE::NAME; * and ? match within a name."
                raise FortapError(f"{text!r} is not a routine's name", remedy)
        return tuple(dict.fromkeys(text.strip().lower() for text in texts))
    if len(texts) != 1 or not texts[0] or "\0" in texts[0]:
        raise FortapError(f"{key} must be one string that is not empty")
    if key == "backend" and texts[0] not in BACKENDS:
        raise FortapError(f"unknown backend {texts[0]!r}", f"Choose from: {', '.join(BACKENDS)}.")
    if key == "memory_accesses" and texts[0] not in ACCESS_MODES:
        remedy = f"Choose from: {', '.join(ACCESS_MODES)}."
        raise FortapError(f"unknown way to count accesses {texts[0]!r}", remedy)
    if key == "prefix" and (
        "/" in texts[0] or len(os.fsencode(texts[0])) > 64 or re.search(r"_rank\d+$", texts[0])
    ):
        remedy = "Give up to 64 bytes, with no slash and no rank. The directory is the store."
        raise FortapError(f"{texts[0]!r} cannot be a prefix", remedy)
    return texts[0]


def make_settings(given: Mapping[str, object], base: str = "") -> Settings:
    values = {}
    for spelled, value in given.items():
        key = spelled.replace("-", "_")
        if key not in Settings._fields:
            known = [name.replace("_", "-") for name in Settings._fields]
            remedy = suggestion(spelled, known) or f"The keys are: {', '.join(known)}."
            raise FortapError(f"unknown key {spelled!r}", remedy)
        values[key] = _value(key, value, base)
    return Settings(**values)  # type: ignore[arg-type]


def read_config(path: str) -> Settings:
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(1 << 24)
        given = tomllib.loads(text)
    except OSError as error:
        raise FortapError(f"cannot read it: {error.strerror}", where=Location(path)) from None
    except UnicodeDecodeError:
        raise FortapError("it is not UTF-8", "Save it as UTF-8.", Location(path)) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"line (\d+)", str(error))
        where = Location(path, int(line[1]) if line else 0)
        remedy = 'Put strings in straight quotes, and write paths with /, as in: source = "../src"'
        raise FortapError(f"it is not TOML: {error}", remedy, where) from None
    base = os.path.dirname(path)
    for key, value in given.items():
        try:
            make_settings({key: value})
        except FortapError as error:
            line = re.search(rf"^[ \t\[\"']*{re.escape(key)}\b", text, re.M)
            where = Location(path, text.count("\n", 0, line.start()) + 1 if line else 0)
            raise FortapError(error.cause, error.remedy, where) from None
    return make_settings({"source": ".", **given}, base)


def find_config(start: str) -> str | None:
    """FORTAP_CONFIG, or the nearest fortap.toml at or above `start` or a CMake build's source."""
    if named := os.environ.get("FORTAP_CONFIG"):
        return os.path.abspath(named)
    folders = _ancestors(start)
    for folder in folders:  # grows by the ancestors of a CMake source directory
        if os.path.isfile(path := os.path.join(folder, CONFIG_NAME)):
            return path
        if os.path.isfile(cache := os.path.join(folder, "CMakeCache.txt")):
            with open(cache, "rb") as file:
                home = re.search(rb"\nCMAKE_HOME_DIRECTORY:\w+=(.*)", file.read())
            folders += (
                [f for f in _ancestors(os.fsdecode(home[1])) if f not in folders] if home else []
            )
    return None


def _ancestors(path: str) -> list[str]:
    folders = [os.path.abspath(path)]
    while (parent := os.path.dirname(folders[-1])) != folders[-1]:
        folders.append(parent)
    return folders
