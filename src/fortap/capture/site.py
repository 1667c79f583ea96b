"""The text by which generated code tells the runtime its settings.

It stays readable in object files, which lets the launcher check what a program holds.
"""

import mmap
import os
import re

_SITE = re.compile(rb"fortap-site((?:;\w+=[\w%.:,/-]*)+)\|")


def site_text(**values: str) -> str:
    def encoded(value: str) -> str:
        return re.sub(rb"[^\w.:,/-]", lambda m: b"%%%02x" % m[0][0], os.fsencode(value)).decode()

    pairs = "".join(f";{key}={encoded(value)}" for key, value in values.items() if value)
    return f"fortap-site{pairs}|"


def sites_in(path: str) -> list[dict[str, str]]:
    def decoded(value: bytes) -> str:
        return os.fsdecode(re.sub(rb"%(..)", lambda m: bytes.fromhex(m[1].decode()), value))

    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        texts = sorted(set(_SITE.findall(data)))
    return [
        {key.decode(): decoded(value) for key, value in re.findall(rb";(\w+)=([^;]*)", text)}
        for text in texts
    ]
