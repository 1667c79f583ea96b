"""The text by which generated code tells the runtime, and through it the store, its settings."""

import os
import re

_SPECIAL = re.compile(rb"[^\w.:,/+-]")


def _encoded(value: str) -> str:
    return _SPECIAL.sub(lambda found: b"%%%02x" % found[0][0], os.fsencode(value)).decode()


def site_text(**values: str) -> str:
    return "".join(f";{key}={_encoded(value)}" for key, value in values.items() if value) + "|"
