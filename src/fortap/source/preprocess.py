"""Runs the C preprocessor as the user's build would, keeping every line in its place."""

import os
import re
import tempfile
from collections.abc import Iterable, Sequence

from fortap.errors import FortapError, Location
from fortap.source.compiler import Compiler, c_compiler, execute
from fortap.source.flags import Flags
from fortap.source.text import reachable_texts

CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:if|ifdef|ifndef|elif)\b((?:.*\\\r?\n)*.*)", re.M)
DEFINITION = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:.*\\\r?\n)*.*)", re.M)
NAME = re.compile(r"\b[A-Za-z_]\w*")
_DIRECTIVE = re.compile(r"\n[ \t]*#[ \t]*(?:if|include|define|undef|error)")
_NEXT_FILE = re.compile(r'\n(?=# [01] ".*"\n# [01] "<built-in>"\n)')
_NOT_MACROS = {"defined", "__has_include", "__FILE__", "__LINE__", "__VA_ARGS__", "__COUNTER__"}

_known_macros: dict[tuple[Compiler, Flags], dict[str, str | None]] = {}


def needs_preprocessing(path: str, text: str, flags: Flags) -> bool:
    has_directives = bool(_DIRECTIVE.search("\n" + text))
    uses_macros = has_directives or any(name in text for name in flags.macro_names())
    if flags.preprocesses(path):
        return uses_macros or "-include" in flags.others or bool(re.search(r"/\*|\\$", text))
    return flags.detect_directives and flags.preprocess is None and has_directives


def macro_definitions(path: str, flags: Flags) -> list[tuple[str, str]]:
    """Each name and body that the flags, the file or its includes may define."""
    texts = (text for _, text in reachable_texts(path, flags.include_dirs) if text)
    given = [(re.split("[=(]", word[2:])[0], word.partition("=")[2]) for word in flags.macros]
    return given + [pair for text in texts for pair in DEFINITION.findall(text)]


def macro_values(names: Iterable[str], compiler: Compiler, flags: Flags) -> dict[str, str | None]:
    """What each name stands for before the first line of a file; None if undefined."""
    known = _known_macros.setdefault((compiler, flags), {})
    wanted = sorted(set(names) - _NOT_MACROS)
    if asked := [name for name in wanted if name not in known]:
        with tempfile.NamedTemporaryFile("w", suffix=".F90") as probe:
            probe.writelines(f"#ifdef {n}\nfortap_{i}={n}\n#endif\n" for i, n in enumerate(asked))
            probe.flush()
            output = _run([*compiler.command, "-E", *flags.others, *flags.macros, probe.name])
        values = dict(re.findall(r"fortap_(\d+) *=(.*)", output))
        for i, name in enumerate(asked):
            known[name] = values[str(i)].strip() if str(i) in values else None
    return {name: known[name] for name in wanted}


def _operand(path: str) -> str:
    return os.path.join(".", path) if path.startswith("-") else path


def _gnu_command(paths: Iterable[str], compiler: Compiler, flags: Flags) -> list[str]:
    words = [*compiler.command, "-E", "-cpp", *flags.others, *flags.macros]
    words += (f"-I{directory}" for directory in flags.include_dirs)
    for path in paths:
        words += "-x", "f77-cpp-input" if flags.is_fixed(path) else "f95-cpp-input", _operand(path)
    return words


def preprocess_together(paths: Sequence[str], compiler: Compiler, flags: Flags) -> dict[str, str]:
    """Saves starts of the compiler. Empty if anything is amiss: `preprocess` then tells what."""
    if len(paths) < 2 or compiler.family != "gnu":
        return {}
    result = execute(_gnu_command(paths, compiler, flags))
    texts = _NEXT_FILE.split("\n" + result.stdout.decode("latin-1"))[1:]
    if result.returncode or len(texts) != len(paths):
        return {}
    return dict(zip(paths, [*(text + "\n" for text in texts[:-1]), texts[-1]], strict=True))


def final_macros(path: str, compiler: Compiler, flags: Flags) -> dict[str, tuple[str, str]]:
    """The parameters and the body of each macro that is defined at the end of a file."""
    listed = preprocess(path, compiler, flags, ["-dM"])
    found = re.findall(r"^#define (\w+)(\([^)]*\))?(.*)", listed, re.M)
    return {name: (parameters, body.strip()) for name, parameters, body in found}


def preprocess(path: str, compiler: Compiler, flags: Flags, more: Sequence[str] = ()) -> str:
    """The preprocessed text, with GNU line markers."""
    if compiler.family == "gnu":
        return _run(_gnu_command([path], Compiler((*compiler.command, *more)), flags))
    includes = [f"-I{directory}" for directory in flags.include_dirs]
    # Other compilers reflow the text under -E, so they only supply their predefined macros.
    tested = {
        name
        for _, text in reachable_texts(path, flags.include_dirs)
        for condition in CONDITION.findall(text or "")
        for name in NAME.findall(condition)
    }
    values = macro_values(tested - flags.macro_names(), compiler, flags)
    predefined = [f"-D{name}={value}" for name, value in values.items() if value is not None]
    includes += [f"-I{directory}" for directory in compiler.own_include_dirs() if directory]
    options = ["-E", "-traditional-cpp", "-undef", "-nostdinc", "-w", *predefined, *flags.macros]
    return _run([*c_compiler().command, *options, *more, *includes, "-x", "c", _operand(path)])


def _run(command: list[str]) -> str:
    result = execute(command)
    if result.returncode == 0:
        return result.stdout.decode("latin-1")
    messages = os.fsdecode(result.stderr)
    place = re.search(r"^(?!In file)(\S.*?):(\d+):", messages, re.M)
    cause = re.search(r"[Ee]rror: (.*)", messages)
    missing = re.search(r"No such file|not found", messages)
    raise FortapError(
        f"preprocessing failed: {cause[1] if cause else messages.strip()}",
        "Name the directory of the include with -I."
        if missing
        else "Give the same -D and -I options as the build does.",
        Location(place[1], int(place[2])) if place else Location(command[-1]),
    )
