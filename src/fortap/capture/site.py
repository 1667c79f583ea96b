"""The text by which generated code tells the runtime, and through it the store, its settings."""

import os
import re


def site_text(**values: str) -> str:
    def encoded(value: str) -> str:
        return re.sub(rb"[^\w.:,/+-]", lambda m: b"%%%02x" % m[0][0], os.fsencode(value)).decode()

    return "".join(f";{key}={encoded(value)}" for key, value in values.items() if value) + "|"
