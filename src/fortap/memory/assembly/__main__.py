"""Stands in for the assembler: `MODE ASSEMBLER ARGUMENTS...`"""

import os
import subprocess
import sys

from fortap.memory.assembly.probes import with_probes


def main(mode: str, assembler: str, words: list[str]) -> int:
    source = words[-1] if words[-1:] and words[-1].endswith(".s") and words[-2:-1] != ["-o"] else ""
    if not source and "-o" not in words:
        return subprocess.call([assembler, *words])
    with open(source or 0, encoding="latin-1") as file:
        text = file.read()
    if ".intel_syntax" in text:
        # For -pg, gfortran writes this one line in the other syntax.
        text = text.replace("*mcount@GOTPCREL(%rip)", "QWORD PTR mcount@GOTPCREL[rip]")
        options = os.environ.get("COLLECT_GCC_OPTIONS", "").lower()
        text = with_probes(text, sampled=mode == "sampled", shared="'-fpic'" in options)
    arguments = words[:-1] if source else words
    return subprocess.run([assembler, *arguments], input=text.encode("latin-1")).returncode


sys.exit(main(sys.argv[1], sys.argv[2], sys.argv[3:]))
