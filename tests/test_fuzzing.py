"""Our own parsers, under caps on memory and time: any input gives a result or a clear error."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from conftest import ROOT, Project
from fastcrc import crc32
from stores import field, write_store
from trials import capped, command, damaged, replaced, trials

import fortap
from fortap.settings import make_settings

SAMPLES = ROOT / "tests/samples"
ODD = [
    *(None, True, False, 0, 1, 2, 3, 16, -1, 2**31, 2**40, 2**63 - 1, 2**63, -(2**63), 10**400),
    *(0.5, 1e300, float("inf"), "", "a", "::", "a%b(", "\0", "\xff", "\u1234", "\ud800", "../x"),
    *("real", "logical", "character", "ucs4", "record", "real_x87", "netcdf", "serialbox"),
    *([], [0], [-1], [2**40], [2**62, 0], [2**40, 2**40], [1] * 70, [[]], ["a"], [None], [{}]),
    *({}, {"real": "00"}, {"long": 2**70}, {"type_id": 17, "value": [[]]}, {"type_id": 9}),
    *({"type_id": "a", "value": [1]}, {"type_id": 22, "value": ["\ud800"]}),
]
KEYS = ["hidden", "missing", "object", "same", "as", "in", "slot", "of", "error", "joins", "plain"]
KEYS += ["backend", "parallel", "prefix", "field", "components", "crc", "fields", "meta_info"]
DEEP = "<deep>"


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def mutated(value, choose):
    """A copy, still JSON, with a few parts replaced, added or removed."""
    value = json.loads(json.dumps(value))
    for _ in range(choose.choice([1, 1, 2, 3])):
        if not (found := list(places(value))):
            break
        (owner, key), (other, other_key) = choose.choices(found, k=2)
        new = choose.choice([other[other_key], *choose.choices([*ODD, DEEP], k=4)])
        how = choose.random()
        if how < 0.15:
            del owner[key]
        else:
            key = choose.choice(KEYS) if how < 0.3 and isinstance(owner, dict) else key
            owner[key] = json.loads(json.dumps(new))
    return value


def spelled(value, choose):
    text, depth = json.dumps(value, separators=(",", ":")), choose.choice([400, 900, 50000])
    return text.replace(f'"{DEEP}"', "[" * depth + "]" * depth).encode()


def mutated_index(content, choose):
    """With the checksums made right again, so that the parser is reached."""
    *entries, end = [json.loads(line[:-9]) for line in content.splitlines()]
    at = choose.randrange(len(entries) + 1)

    def line(number, entry):
        text = spelled(mutated(entry, choose) if number == at else entry, choose)
        text = damaged(text, choose) if number == at and choose.random() < 0.1 else text
        return b"%s %08x\n" % (text, crc32.iscsi(text))

    if choose.random() < 0.1:
        entries.insert(choose.randint(1, len(entries)), choose.choice(entries))
    text = b"".join(line(*each) for each in enumerate(entries))
    return text + line(len(entries), end | {"index_crc": crc32.iscsi(text)})


def mutated_json(content, choose):
    if choose.random() < 0.15:
        return damaged(content, choose)
    return spelled(mutated(json.loads(content), choose), choose)


def use_capture(path, original, choose):
    """Through each command. Gives whether it could be listed."""
    error = command("ls", path, *choose.choice([[], ["--json"]]))
    command("diff", path, choose.choice([path, original]), *choose.choice([[], ["--json"]]))
    out = path.parent / "out"
    failed = command("convert", path, out, "--to", choose.choice(["native", "serialbox", "netcdf"]))
    is_written = not failed or "the rest was written" in failed.cause
    assert sorted(os.listdir(path.parent)) == [path.name, "out"][: 1 + is_written]
    shutil.rmtree(out, ignore_errors=True)
    with capped():
        try:
            for point in fortap.open(path).savepoints:
                assert len(dict(point)) == len(point) and isinstance(point.site, dict)
        except fortap.FortapError as problem:
            assert problem.where
    return not error


@pytest.mark.filterwarnings("ignore::fortap.IncompleteCaptureWarning")
@pytest.mark.parametrize(
    ("sample", "pattern", "mutate"),
    [
        ("version-2", "*.index", mutated_index),
        ("version-3/ser", "*.index", mutated_index),
        ("version-3/serialbox", "*.index", mutated_index),
        ("version-3/serialbox", "*.json", mutated_json),
    ],
)
def test_a_mutated_capture_in_python(project, sample, pattern, mutate):
    copy, outcomes = shutil.copytree(SAMPLES / sample, project.path / "a"), set()
    if pattern == "*.json":
        (copy / "fortap-sample.index").unlink()
    for choose in trials(60):
        path = choose.choice(sorted(copy.rglob(pattern)))
        with replaced(path, mutate(path.read_bytes(), choose)):
            outcomes.add(use_capture(copy, SAMPLES / sample, choose))
    assert outcomes == {True, False}


def test_a_mutated_profile(project):
    copy, outcomes = shutil.copytree(SAMPLES / "profile-1", project.path / "a"), set()
    (path,) = copy.rglob("*.profile")
    whole = np.frombuffer(path.read_bytes(), "<i8").copy()
    whole[3:5] = 0  # as a kill leaves it: with no checksum
    used = [*range(1, 18), *range(1040, np.flatnonzero(whole)[-1])]
    for choose in trials(100):
        words = whole.copy()
        for at in choose.choices(used, k=choose.randint(1, 8)):
            odd = [0, 1, 2, -1, 2**40, 2**63 - 1, -(2**63), words[choose.choice(used)]]
            words[at] = choose.choice([*odd, words[at] ^ 1 << choose.randrange(63)])
        path.write_bytes(words.tobytes())
        options = choose.choice([["--json"], ["--html", project.path / "page.html"]])
        outcomes.add(not command("report", copy, *options))
    assert outcomes == {True, False}


# program WHAT
READER = """
    program reader
    use m_serialize
    use fortap_arrays
    type(t_serializer) :: serializer
    type(t_savepoint) :: point
    type(fortap_array_info) :: whole
    type(fortap_section_info) :: part
    real(8) :: a(7, 10)
    !HPF$ OUT-OF-CORE a ('A')
    character(9) :: what, label
    logical :: on(2)
    call get_command_argument(1, what)
    if (what == 'array') then
      open (10, file='A', status='oldpersistent', action='read')
      whole = fortap_array('A')
      part = fortap_section(10, whole%processor_count - 1)
      print '(70i3)', nint(a)
    else if (what == 'calls') then
      do i = 1, 30
        call s(i)
      end do
    else
      call fs_create_serializer('ref', 'p', what(:1), serializer)
      if (what == 'w') call fs_add_serializer_metainfo(serializer, 'n', 5)
      if (what == 'r') call fs_get_serializer_metainfo(serializer, 'n', n)
      do i = 1, 3
        call fs_create_savepoint('step', point)
        call fs_add_savepoint_metainfo(point, 'dt', 0.5*max(i, 2))
        if (what == 'r') then
          call fs_read_field(serializer, point, 'i', k)
          call fs_read_field(serializer, point, 'label', label)
          call fs_read_field(serializer, point, 'on', on)
          print '(i0, a, 2l1)', k, trim(label), on
        else
          call fs_write_field(serializer, point, 'i', i)
          call fs_write_field(serializer, point, 'label', 'sea')
          call fs_write_field(serializer, point, 'on', [.true., .false.])
        end if
      end do
    end if
    end
    subroutine s(i)
    end
"""
READ = ["1seaTF", "2seaTF", "3seaTF"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reader"))
    project.build(READER, "--routine s")
    return project.path / "program"


@pytest.fixture
def reader(project, built):
    def run(what, **env):
        """Gives what it printed, or None if it stopped with an error of ours."""
        capped = 'ulimit -v 1000000; ulimit -t 20; exec "$0" "$1"'
        result = project.sh(["sh", "-c", capped, built, what], None, **env)
        if not result.returncode:
            return result.stdout.split()
        assert result.returncode in (1, 2) and re.search(r"(fortap|:\d+): error: ", result.stderr)
        assert "out of memory" not in result.stderr
        return None

    return run


def test_a_mutated_reference_in_the_runtime(project, reader):
    reader("w")
    (index,) = project.path.glob("ref/*/*/*.index")
    whole, outcomes = index.read_bytes(), set()
    assert reader("r") == READ
    for choose in trials(60):
        lines = whole.splitlines(keepends=True)
        lines.insert(choose.randrange(len(lines)), lines.pop(choose.randrange(len(lines))))
        index.write_bytes(choose.choice([b"".join(lines), damaged(whole, choose)]))
        assert reader("r") in (None, READ)
        index.write_bytes(mutated_index(whole, choose))
        outcomes.add(bool(reader("r")))
    assert outcomes == {True, False}


def test_a_mutated_archive_in_the_runtime(project, reader):
    reader("w")
    assert not command("convert", project.path / "ref", project.path / "b", "--to", "serialbox")
    shutil.rmtree(project.path / "ref")
    (project.path / "b").rename(project.path / "ref")
    paths, outcomes = sorted(project.path.rglob("*.json")), set()
    for choose in trials(80):
        path = choose.choice(paths)
        with replaced(path, mutated_json(path.read_bytes(), choose)):
            outcomes.add(bool(reader("r")))
    assert outcomes == {True, False}


def test_mutated_array_metadata_in_both_readers(project, reader):
    values, name = np.arange(70.0).reshape((7, 10), order="F"), project.path / "A"
    fortap.create_array(
        name, values, layout="sections", distribution="CYCLIC(2),BLOCK", processors=6
    )
    path, outcomes = project.path / "A.metadata", set()
    whole = path.read_bytes()
    unchecked = json.loads(whole) | {"sections": []}
    del unchecked["crc"]
    for choose in trials(60):
        path.write_bytes(damaged(whole, choose))
        assert reader("array") in (None, list(map(str, range(70))))
        path.write_bytes(spelled(mutated(unchecked, choose), choose))
        command("ls", name, *choose.choice([[], ["--json"]]))
        failed = command("convert", name, project.path / "b.npy", "--to", "npy")
        printed = reader("array")
        outcomes.add(bool(printed))
        if not failed and printed:
            read = np.load(project.path / "b.npy")
            assert np.array_equal(read.ravel("F"), list(map(float, printed)))
        (project.path / "b.npy").unlink(missing_ok=True)
    assert outcomes == {True, False}


def test_both_parsers_of_a_selection_of_calls_agree(project, reader):
    pieces = [*"1234,,,--: ", "0", "all", "9" * 18, "9" * 19, "+", "\t", "\u0663", "1-:"]
    outcomes = set()
    for choose in trials(100):
        text = "".join(choose.choices(pieces, k=choose.randint(1, 6))).strip() or "1"
        try:
            is_taken = bool(make_settings({"calls": text}).calls)
        except fortap.FortapError:
            is_taken = False
        assert (reader("calls", FORTAP_CALLS=text, FORTAP_STORE="/dev/null/x") == []) == is_taken
        outcomes.add(is_taken)
    assert outcomes == {True, False}


SOURCE = "subroutine s(a, b, n)\nreal :: a(n, n), b(n), c(9, 9), d(9)\n{}\nend\n"
DIRECTIVES = {
    "!$ser": """!$ser init directory='.' prefix='p'//"q" mpi_rank=n
!$ser savepoint one n=n x=1.5 IF n > 1
!$ser data a=a b=b(2:n:2) &
!$ser& sum=a(1, :) + b ! comment
!$ser accdata c=c([1, 2], 1)
!$ser data_kbuff k=1 k_size=n b=b
!$ser register b real IJK
!$ser tracer $1-2#tens@n
!$ser verbatim n = 1
!$ser mode read-perturb""",
    "!$DSL": """!$DSL DECLARE(a=n,n; b=n)
!$DSL START FUSED STENCIL(name=both; a=a(:, 1:n); b=b)
!$DSL START STENCIL(name=one; a=a(:, :); x=1.5*n; &
!$DSL     b=b; b_abs_tol=1e-3; horizontal_lower=1; text='a;b')
b = 1
!$DSL END STENCIL(name=one; noendif=true)
!$DSL INSERT(b = 2)
!$DSL END FUSED STENCIL(name=both)""",
    "!HPF$": """!HPF$ PROCESSORS p(2, NUMBER_OF_PROCESSORS()/2)
!HPF$ TEMPLATE, DIMENSION(0:20, 9) :: t
!HPF$ DISTRIBUTE t(BLOCK, CYCLIC(4)) ONTO p
!HPF$ ALIGN c(i, j) WITH t(2*j + 1, i)
!HPF$ ALIGN (:) WITH c(2, 1:9) :: d
!HPF$ OUT-OF-CORE: c ('a''b'//"c"), &
!HPF$ d ()""",
}
PASSES = {"!$ser": ["--ser"], "!$DSL": ["--stencils"], "!HPF$": []}


def instrumented(project, sentinel, text):
    path = project.write("p.f90", SOURCE.format(text).encode("latin-1"))
    error = command("instrument", path, *PASSES[sentinel], "-o", project.path / "out")
    assert os.listdir(project.path) == ["p.f90"] if error else (project.path / "out/p.f90").exists()
    shutil.rmtree(project.path / "out", ignore_errors=True)
    return error


@pytest.mark.parametrize("sentinel", DIRECTIVES)
def test_mutated_directives(project, sentinel):
    original, outcomes = DIRECTIVES[sentinel], set()
    assert not instrumented(project, sentinel, original)
    junk = [*"&;'\"()[],*:=!%-/ \t\r\n\0\xe9\xb20", "", "::", " if ", "9" * 30, f"&\n{sentinel}&"]
    junk += re.findall(r"\w+", original)[::3]
    for choose in trials(80):
        text = original
        for _ in range(choose.randint(1, 3)):
            at = choose.randrange(len(text))
            text = text[:at] + choose.choice(junk) + text[at + choose.choice([0, 0, 1, 5]) :]
        outcomes.add(not instrumented(project, sentinel, text))
    assert outcomes == {True, False}


END, CORE = "\n!$DSL END STENCIL(name=o)", "\n!HPF$ OUT-OF-CORE c"
ALIGN = "!HPF$ TEMPLATE t(9, 9)\n!HPF$ ALIGN c(i, j) WITH t({}, j)" + CORE
CHAIN = "".join(
    f"!HPF$ TEMPLATE t{n + 1}(9, 9)\n!HPF$ ALIGN t{n}(i, j) WITH t{n + 1}(i, j)\n"
    for n in range(1100)
)
LARGE = {
    "ser-deep": (f"!$ser accdata a=1+{'b(' * 20000}1{')' * 20000}", "100 deep"),
    "ser-long": ("!$ser data &\n" + "!$ser& a=a &\n" * 30000 + "!$ser& b=b", "100,000"),
    "ser-quotes": ("!$ser data a='" + "''" * 20000 + "'", None),
    "DSL-deep": (f"!$DSL START STENCIL(name=o; a={'(' * 101}a{')' * 101}){END}", "100 deep"),
    "DSL-long": (f"!$DSL START STENCIL(name=o{';' * 100000}){END}", "100,000"),
    "DSL-blanks": (f"!$DSL START{' ' * 99000}STENCIL(name=o; a=a){END}", None),
    "DSL-lines": ("!$DSL START STENCIL(name=o &\n" + "!$DSL ; &\n" * 30000 + f"!$DSL ){END}", None),
    "HPF-deep": (ALIGN.format(f"{'(' * 101}i{')' * 101}"), "100 deep"),
    "HPF-brackets": (ALIGN.format("i" + "+(1)" * 4900), None),
    "HPF-lines": ("!HPF$ TEMPLATE t(9) &\n" + "!HPF$&&\n" * 30000 + CORE, "20,000"),
    "HPF-chain": (CHAIN.replace("ALIGN t0(", "ALIGN c(") + CORE, "100 others"),
    "HPF-number": (ALIGN.format("2i"), "not of the form"),
}


@pytest.mark.parametrize("name", LARGE)
def test_extreme_directives_are_read_or_refused_within_the_caps(project, name):
    text, refusal = LARGE[name]
    error = instrumented(project, text[:5], text)
    assert (refusal in error.cause and error.where.line) if refusal else not error


@pytest.mark.parametrize(
    "entry",
    [
        {"type": "character", "size": 2**40},
        {"shape": [2**40], "lower": [1]},
        {"shape": [2**62, 0], "lower": [1, 1]},
        {"shape": [1] * 70, "lower": [1] * 70},
    ],
)
def test_sizes_that_a_capture_only_claims_take_no_memory(project, entry):
    path = write_store(project.path / "a", [("s", {"call": 1}, [field("x", 1.0, **entry)])])
    assert command("diff", path, path) and command("show", path, "s", "x")
    assert command("convert", path, project.path / "b", "--to", "netcdf")
