"""Runs the shell and Python blocks of each page of the manual, in order."""

import re
import shutil
import sys

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.S | re.M)
SETS_UP = re.compile(r"^(make (demo|test|bench)|pip install)\b.*", re.M)  # these run this test


def script_of(page):
    """Python blocks that follow each other share their variables."""
    lines, python = [], []
    for language, text in [*BLOCK.findall(page.read_text()), ("sh", "")]:
        if language == "python":
            python.append(text)
            continue
        lines += [f"python - <<'END'\n{''.join(python)}END"] if python else []
        lines.append(SETS_UP.sub("", text))
        python = []
    return "\n".join(lines).strip()


@pytest.mark.gfortran
@pytest.mark.parametrize(
    "page", [page for page in PAGES if script_of(page)], ids=lambda page: page.stem
)
def test_the_commands_of(project, page):
    shutil.copytree(ROOT / "examples", project.path / "examples")
    start = "." if page.name == "README.md" else "examples/ocean"
    result = project.sh(
        ["bash", "-exc", f"cd {start}\n{script_of(page)}"],
        SB=f"{sys.prefix}/serialbox",
        OMPI_MCA_rmaps_base_oversubscribe="1",
    )
    assert "fortap: warning" not in result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_of(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in (re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles)
