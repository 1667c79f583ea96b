import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stores import field, write_store

import fortap
from fortap.compare.diff import diff
from fortap.compare.fields import Options

INF, NAN = np.inf, np.nan
_numbers = itertools.count()


def compare(folder, a, b, order="little", **tolerances):
    """Of two fields named u."""
    stores = [
        write_store(folder / str(next(_numbers)), [("s_out", {"call": 1}, [u])], byte_order)
        for value, byte_order in ((a, "little"), (b, order))
        for u in [value if isinstance(value, dict) else field("u", value)]
    ]
    limits = {kind: v if isinstance(v, dict) else {"": v} for kind, v in tolerances.items()}
    return diff(*map(fortap.open, stores), Options(limits))


@pytest.mark.parametrize(
    ("a", "b", "tolerances", "equal"),
    [
        ([NAN, INF], [-NAN, INF], {}, True),
        (0.0, -0.0, {}, False),
        (0.0, -0.0, {"ulp": 1}, True),
        (NAN, 2.0, {"atol": 1e308, "rtol": 1e308, "ulp": 2**62}, False),
        (INF, 2.0, {"rtol": 1.0}, False),
        (np.finfo("f8").max, INF, {"ulp": 5, "rtol": 1e308}, False),
        (INF, -INF, {"rtol": 1.0}, False),
        (100.0, 101.0, {"rtol": 0.01}, True),
        (100.0, 101.5, {"rtol": 0.01}, False),
        (100.0, 101.5, {"rtol": 0.01, "atol": 0.5}, True),
        (100.0, 101.5, {"atol": {"": 9.0, "u": 1.0}}, False),
        (5e-324, -5e-324, {"ulp": 2}, True),
        (1j, 0.3 + 1.4j, {"atol": 0.51}, True),
        (1j, 0.3 + 1.4j, {"atol": 0.49}, False),
        (complex(NAN, 1), complex(NAN, 2), {}, False),
        (1, 2, {"atol": 5.0}, False),
        (1, 2, {"atol": {"u*": 1.0}}, True),
        (2**62, 2**62 + 1, {}, False),
        (-(2**63), 2**63 - 1, {"atol": {"u": 5.0}}, False),
        (b"ab", b"ac", {"atol": 9.0}, False),
        (np.float32(1), 1.0, {}, False),
        ([1.0], [[1.0]], {}, False),
        ([1.0], field("u", [1.0], lower=[0]), {}, False),
        ([1.0], {"name": "u", "missing": "absent"}, {}, False),
        ([1.0], field("v", [1.0]), {}, False),
        (field("u", [1], type="logical"), field("u", [-1], type="logical"), {}, True),
    ],
)
def test_what_counts_as_equal(tmp_path, a, b, tolerances, equal):
    assert compare(tmp_path, a, b, **tolerances).equal == equal


@settings(max_examples=60)
@given(st.floats(-1e4, 1e4, width=16), st.integers(2, 9), st.sampled_from(["f2", "f4", "f8"]))
def test_ulp_counts_steps(tmp_path_factory, start, steps, dtype):
    a = b = np.array(start, dtype)
    for _ in range(steps):
        b = np.nextafter(b, np.array(INF, dtype))
    folder = tmp_path_factory.getbasetemp() / "ulp"
    assert compare(folder, a, b, ulp=steps).equal
    assert not compare(folder, b, a, ulp=steps - 1).equal


def test_the_last_bit_of_a_quad_counts_and_the_padding_of_an_x87_does_not(tmp_path):
    def wide(kind, bits):
        return field("u", np.array(bits.to_bytes(16, "little"), "S16"), type=kind)

    one = 0x3FFF << 112
    assert not compare(tmp_path, wide("real", one), wide("real", one + 2), rtol=2.0**-112).equal
    assert compare(tmp_path, wide("real", one), wide("real", one + 2), rtol=2.0**-111).equal
    assert compare(tmp_path, wide("real", one - 1), wide("real", one + 1), ulp=2).equal
    one = 0x3FFF8 << 60
    assert compare(tmp_path, wide("real_x87", one), wide("real_x87", one + (9 << 90))).equal
    assert compare(tmp_path, wide("real_x87", one), wide("real_x87", one + 3), ulp=3).equal


def test_the_other_byte_order(tmp_path):
    assert compare(tmp_path, [1.5 + 2j], [1.5 + 2j], order="big").equal
    assert not compare(tmp_path, np.int16(1), np.int16(256), order="big").equal


def test_the_report_names_the_first_savepoint_and_the_worst_element(project):
    u = np.zeros((400, 300))
    v = u.copy()
    v[1, 2], v[398, 299], v[0, 299] = 1e-3, -0.5, 0.25
    for name, last in [("a", u), ("b", v)]:
        fields = [[field("u", value, lower=[0, -1])] for value in (u, last, last)]
        write_store(
            project.path / name, [("s_out", {"call": n}, f) for n, f in enumerate(fields, 1)]
        )
    text = project.fortap("diff a b", status=1).stdout
    assert text.startswith(
        "first difference: s_out call=2\n  u: 3 of 120000 differ; worst u(398,298): 0.0 against -0.5"
    )
    found = project.json("diff a b --atol 1d-2", status=1)["differences"][0]
    assert (found["count"], found["index"], found["b"]) == (2, [398, 298], -0.5)
    assert project.fortap("diff a b --atol U=0.5").stdout.startswith("equal")
    assert "Nearest: u" in project.error("diff a b --atol uu=1")
    assert "LIMIT" in project.error("diff a b --rtol nan")
    data = project.path / "b/rank-0.data"
    data.write_bytes(data.read_bytes()[:-1] + b"x")
    assert "checksum" in project.fortap("diff a b --atol 1e300", status=2).stdout


def test_nothing_in_common_is_a_difference(project):
    write_store(project.path / "a", [("s_in", {"call": 1}, [field("u", 1)])])
    write_store(project.path / "b", [("t_in", {"call": 1}, [field("u", 1)])])
    write_store(project.path / "empty", [])
    assert "only in a" in project.fortap("diff a b", status=1).stdout
    assert "no data to compare" in project.fortap("diff empty empty", status=2).stdout


def test_pairing_by_the_users_metadata(project):
    for name, blocks in [("a", [1, 2, 1]), ("b", [2, 1, 1])]:
        savepoints = [
            ("s_in", {"call": n, "jb": jb}, [field("u", jb)]) for n, jb in enumerate(blocks)
        ]
        write_store(project.path / name, savepoints)
    assert "metadata jb is 1 against 2" in project.fortap("diff a b", status=1).stdout
    project.fortap("diff a b --pair-by jb")
    assert "Nearest: jb" in project.error("diff a b --pair-by jc")


def test_elements_that_neither_run_set_pass_only_when_that_is_safe(project):
    text = """
        subroutine t(u)
          real, intent(out) :: u(3)
          common value
          u(2) = value
        end
        real u(3)
        common value
        character(9) word
        call get_command_argument(1, word); read (word, *) u(1)
        call get_command_argument(2, word); read (word, *) value
        u = u(1)
        call t(u); call t(u)
        end
    """
    project.build(text, "--routine t --calls all")
    for name, arguments in [("a", "0 1"), ("halo", "9 1"), ("wrong", "0 2")]:
        project.sh(f"./program {arguments}", FORTAP_STORE=name)
        project.sh(f"./program {arguments}", FORTAP_STORE=f"{name}2", FORTAP_CALLS="2")
    assert "4 elements that the routine never set" in project.fortap("diff a halo").stdout
    project.fortap("diff a wrong", status=1)
    # The second call writes what was there already, which looks like writing nothing.
    project.fortap("diff a2 wrong2", status=1)
    project.fortap("diff a2 halo2 --ignore-unset")


def test_an_output_that_is_set_to_what_it_held_is_still_compared(project):
    text = "subroutine t(u, v)\nintent(out) u\nu = v\nend\nu = iargc()\ncall t(u, +u)\nend\n"
    project.build(text.replace("iargc", "command_argument_count"), "--routine t")
    project.sh("./program", FORTAP_STORE="a")
    project.sh("./program 1", FORTAP_STORE="b")
    assert "u: 0.0 against 1.0" in project.fortap("diff a b", status=1).stdout
