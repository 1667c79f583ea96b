"""A test that needs no preprocessor, for the many files that the launcher leaves alone."""

import re
from collections.abc import Sequence

from fortap.source.flags import Flags
from fortap.source.text import reachable_texts, read_text
from fortap.source.verbatim import mentions_ser

_KEYWORD = re.compile(r"(?:subroutine|function|procedure|entry)(?=([\w$]{1,63}))")
_DSL = re.compile(r"\$[dD][sS][lL]")
OUT_OF_CORE = re.compile(r"out[-_ ]?of[-_ ]?core", re.I)
_DECLARES_OUT_OF_CORE = re.compile(r"\n(?:[ \t]*!|[c*])hpf\$[^!\n]*out[-_ ]?of[-_ ]?core")
_USES_OUT_OF_CORE = re.compile(r"""['"](?:old|new)(?:persistent|scratch|temporary)|fortap_arrays""")
_SEPARATORS = str.maketrans("", "", " \t\r&")


def may_be_main(path: str) -> bool:
    return bool(re.search(r"\n[ \t]*program[ \t]+[a-z]", "\n" + read_text(path).lower()))


def may_have_directives(path: str, flags: Flags) -> bool:
    """`!$ser` ones that act, in the file or its includes."""
    texts = reachable_texts(path, flags.include_dirs) if flags.ser else ()
    return any(mentions_ser(text or "") for _, text in texts)


def may_have_stencils(path: str, flags: Flags) -> bool:
    return any(_DSL.search(text or "") for _, text in reachable_texts(path, flags.include_dirs))


def declares_out_of_core(text: str) -> bool:
    return "$" in text and bool(_DECLARES_OUT_OF_CORE.search("\n" + text.lower()))


def may_declare_out_of_core(path: str, flags: Flags) -> bool:
    return any(
        declares_out_of_core(text or "") for _, text in reachable_texts(path, flags.include_dirs)
    )


def may_use_out_of_core(path: str, flags: Flags) -> bool:
    """By a directive, an OPEN or an inquiry of its own."""
    texts = [text or "" for _, text in reachable_texts(path, flags.include_dirs)]
    return any(
        declares_out_of_core(text) or _USES_OUT_OF_CORE.search(text.lower()) for text in texts
    )


def may_define(path: str, names: Sequence[str], flags: Flags) -> bool:
    """False only if neither the file nor its includes can define a routine of these names."""
    macros = " ".join(flags.macros).lower()
    for _, text in reachable_texts(path, flags.include_dirs):
        text = "\n" + (text or "").lower()
        macros += "".join(re.findall(r"\n[ \t]*#[ \t]*define(?:.*\\\r?\n)*.*", text))
        if flags.is_fixed(path):
            text = re.sub(r"\n[c*#].*", "", text)
            text = re.sub(rf"(\n[^\n\t]{{{min(flags.fixed_width, 999)}}}).+", r"\1", text)
            text = re.sub(r"\n(?: {5}[^ 0\n]|\t[1-9])", "\n", text)
        # A `!` inside a literal must not hide the rest of its line.
        text = re.sub(r"\n#.*|!(?!\$ )(?!.*['\"].*;).*|!\$ ", "", text)
        joined = text.translate(_SEPARATORS).replace("\n", "")
        if any(word.startswith(tuple(names)) for word in _KEYWORD.findall(joined)):
            return True
    return "/**/" in macros or "##" in macros or any(name in macros for name in names)
