"""HTML pages that need no other file."""

from collections.abc import Iterable

from fortap import cache

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif;
       max-width: 1200px; margin: 2em auto; padding: 0 1em; color: #222 }
h1 { font-size: 1.4em } h2 { font-size: 1.15em; margin-top: 2em }
h3 { font-size: 1em; margin: 1.5em 0 0 }
p { margin: .3em 0 }
table { border-collapse: collapse; width: 100% }
td, th { text-align: left; vertical-align: top; padding: .25em 1em .25em 0;
         border-bottom: 1px solid #ddd }
"""


def write_page(path: str, title: str, body: Iterable[str], style: str) -> None:
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,"><title>{title}</title><style>{_STYLE}{style}</style>'
    )
    cache.write(path, "\n".join([head, *body, "</html>\n"]).encode(errors="replace"))
