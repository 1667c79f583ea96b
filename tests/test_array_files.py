"""Persistent arrays: OPEN and CLOSE, the layouts, MPI, faults, and Python."""

import itertools
import json
import os
import random
import shutil
import subprocess
import time

import numpy as np
import pytest
from conftest import ROOT, Project
from hypothesis import given
from hypothesis import strategies as st

import fortap
from fortap.outofcore.files.distribution import Spread, most_square

LAYOUTS = ("global", "sections", "per_processor")
VALUES = np.arange(70.0).reshape((7, 10), order="F")

# program STATUS LAYOUT ACTION WHAT
TOOL = """
    use fortap_arrays
    real(8) :: a(0:6, 10)
    !HPF$ TEMPLATE t(20, 7)
    !HPF$ DISTRIBUTE t(CYCLIC(3), BLOCK)
    !HPF$ ALIGN a(i, j) WITH t(21 - 2*j, i + 1)
    !HPF$ OUT-OF-CORE a (name)
    character(300) :: name, word(4), message
    integer :: unit, status
    name = 'A b'
    do i = 1, 4
      call get_command_argument(i, word(i))
    end do
    if (word(4) == 'early') a = 1
    if (word(2) == '-') word(2) = ''
    open (newunit=unit, file='./A b', status=word(1), layout=word(2), action=word(3), form='unformatted', &
          iostat=status, iomsg=message, err=90)
    if (word(1)(:3) == 'new') a = reshape([(i, i=0, 69)], shape(a))
    if (word(4) == 'add' .or. word(4) == 'kill' .or. word(4) == 'fail') a = a + 1
    if (word(4) == 'kill') call execute_command_line('kill -9 $PPID')
    if (word(4) == 'fail') error stop 3
    if (word(4) == 'rival') call execute_command_line('./program oldpersistent - readwrite')
    print '(70i3)', nint(a)
    if (word(4) == 'delete') close (unit, status='delete')
    if (word(4) /= 'end') close (unit)
    if (word(4) == 'late') print *, a(1, 1)
    stop
    90 print '(l1, 1x, a)', status /= 0, trim(message)
    end
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("tool"))
    project.build(TOOL, "", fflags="-O3")
    return project.path / "program"


@pytest.fixture
def tool(project, built):
    shutil.copy(built, project.path)

    def run(words, status=0, processors="6", **env):
        result = project.sh(f"./program {words}", status, FORTAP_PROCESSORS=processors, **env)
        return result.stdout + result.stderr * bool(status)

    return run


def printed(values):
    return "".join(f"{int(value):3}" for value in values.flatten("F")) + "\n"


def files(project):
    return {file.name: file.read_bytes() for file in project.path.glob("A b*")}


def read(project, **options):
    return np.asarray(fortap.open_array(project.path / "A b", **options))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_holds_only_data_where_a_table_of_owners_says(project, tool, layout):
    tool(f"newpersistent {layout} readwrite end")
    owners = {(i, j): ((20 - 2 * j) // 3 % 3, i // 4) for j in range(1, 11) for i in range(7)}
    sections = {
        f"A b.{p + 1}.{q + 1}": b"".join(
            VALUES[i, j - 1].tobytes() for (i, j), owner in owners.items() if owner == (p, q)
        )
        for q in range(2)
        for p in range(3)
    }
    found = files(project)
    text = found.pop("A b.metadata")
    whole = {"global": VALUES.tobytes("F"), "sections": b"".join(sections.values())}
    assert found == ({"A b": whole[layout]} if layout in whole else sections)
    metadata = json.loads(text)
    assert metadata["metadata_size"] == len(text) and metadata["processors"] == [3, 2]
    assert metadata["sections"][3]["global_bounds"][0] == [4, 6]
    array = fortap.open_array(project.path / "A b")
    assert json.loads(array.metadata.text()) | {"metadata_size": 0} == metadata | {
        "metadata_size": 0
    }
    assert array.bounds == ((0, 6), (1, 10)) and (np.asarray(array) == VALUES).all()
    assert all(array.owner(*index) == p + 3 * q for index, (p, q) in owners.items())
    assert [each.tolist() for each in array.indexes(4)] == [
        [4, 5, 6],
        [j for j in range(1, 11) if owners[4, j] == (1, 1)],
    ]


def test_an_old_array_opens_under_any_layout_distribution_and_order(project, tool):
    for old, order, new in itertools.product(
        LAYOUTS, ("column-major", "row-major"), ("-", *LAYOUTS)
    ):
        options = {
            "layout": old,
            "order": order,
            "distribution": "CYCLIC,BLOCK(5)",
            "processors": (4, 2),
        }
        fortap.create_array(project.path / "A b", VALUES, **options)
        before = files(project)
        assert tool(f"oldpersistent {new} read") == printed(VALUES) and files(project) == before
        assert tool(f"oldpersistent {new} readwrite add") == printed(VALUES + 1)
        array = fortap.open_array(project.path / "A b")
        assert array.layout == (old if new == "-" else new) and (array[...] == VALUES + 1).all()
        assert len(files(project)) == 1 + len(array.metadata.files())
        tool("oldpersistent - readwrite delete")
        assert files(project) == {}


@pytest.mark.gfortran
@pytest.mark.parametrize(
    ("old", "new"), [("global", "-"), ("per_processor", "-"), ("sections", "per_processor")]
)
def test_a_killed_writer_is_reported_and_loses_nothing(project, tool, old, new):
    tool(f"newpersistent {old} readwrite")
    before = files(project)
    tool(f"oldpersistent {new} readwrite kill", status=-9)
    assert old == "global" or all(
        files(project)[name] == data for name, data in before.items() if "meta" not in name
    )
    assert "not cleanly closed" in tool("oldpersistent - read")
    assert "not cleanly closed" in project.fortap("ls 'A b'").stderr
    with pytest.raises(fortap.FortapError, match="not cleanly closed"):
        read(project)
    assert (read(project, recover=True) == VALUES + 1).all()
    assert tool(f"oldpersistent {new} readwrite", FORTAP_RECOVER="1") == printed(VALUES + 1)
    assert (read(project) == VALUES + 1).all() and not [
        name for name in files(project) if "work" in name or "new" in name
    ]
    tool("oldpersistent - readwrite fail", status=3)
    assert "not cleanly closed" in tool("oldpersistent - read")


def test_kills_at_any_moment_of_a_change_of_layout_lose_nothing(project, tool):
    tool("newpersistent - readwrite")
    choose, environment = random.Random(12), os.environ | {"FORTAP_RECOVER": "1"}
    for _ in range(100):
        environment["FORTAP_PROCESSORS"] = choose.choice("1246")
        command = ["./program", "oldpersistent", choose.choice(LAYOUTS), "readwrite"]
        with subprocess.Popen(
            command, cwd=project.path, env=environment, stdout=subprocess.PIPE
        ) as running:
            time.sleep(choose.random() / 100)
            running.kill()
            assert running.stdout.read().decode() in ("", printed(VALUES))
        assert (read(project, recover=True) == VALUES).all()
    assert tool("oldpersistent global readwrite", FORTAP_RECOVER="1") == printed(VALUES)
    assert files(project).keys() - {"A b.metadata.fortap-new"} == {"A b", "A b.metadata"}


def test_scratch_arrays_go_when_the_program_ends(project, tool):
    for status in ("newscratch", "newtemporary"):
        assert tool(f"{status} sections readwrite") == printed(VALUES) and files(project) == {}
    tool("newpersistent per_processor readwrite")
    assert "exists already" in tool("newscratch - readwrite")
    assert tool("oldscratch - readwrite end") == printed(VALUES) and files(project) == {}


def test_faults_give_clear_errors_and_change_nothing(project, tool):
    assert "T there is no array" in tool("oldpersistent - readwrite")
    assert "p.f90:6: error: a is used before a successful OPEN" in tool(
        "newpersistent - readwrite early", 2
    )
    assert "LAYOUT='tiles' is not possible" in tool("newpersistent tiles readwrite")
    assert "ACTION='write' is not possible" in tool("newpersistent - write")
    project.write("A b.2.2", "someone else's")
    assert "A b.2.2 exists already" in tool("newpersistent per_processor readwrite")
    assert files(project) == {"A b.2.2": b"someone else's"}
    assert "a is used after the CLOSE" in tool("newpersistent - readwrite late", 2)
    before = files(project)
    assert "exists already" in tool("newpersistent - readwrite")
    assert "A b.2.2 exists already" in tool("oldpersistent per_processor readwrite")
    assert "open with ACTION='READ'" in tool("oldpersistent - read add", 2)
    assert "being written by another" in tool("oldpersistent - readwrite rival")
    assert files(project) == before
    project.write("A b", before["A b"][:-8])
    assert "too short: it has 552 bytes" in tool("oldpersistent - read")
    assert "has 552 bytes" in project.error("ls 'A b'")
    for data, problem in [
        (VALUES.astype("f4"), "wrong type"),
        (VALUES.T, "wrong shape"),
        (VALUES.astype("i8"), "wrong type"),
    ]:
        for name in files(project):
            (project.path / name).unlink()
        fortap.create_array(project.path / "A b", data)
        assert problem in tool("oldpersistent - readwrite") and (read(project) == data).all()


@pytest.mark.parametrize("layout", ["sections", "per_processor"])
def test_sections_that_start_on_pages_need_no_working_copy(project, layout):
    project.write(
        "p.f90",
        f"""
        real(8), allocatable :: a(:, :, :), b(:, :, :)
        logical :: is_copied
        !HPF$ PROCESSORS p(3, 2)
        !HPF$ DISTRIBUTE a(*, CYCLIC(2), BLOCK) ONTO p
        !HPF$ OUT-OF-CORE a ('A')
        b = reshape([(i, i=0, 32768*7*3 - 1)], [32768, 7, 3])
        open (10, file='A', status='newpersistent', layout='{layout}')
        allocate (a, source=b)
        a = 2*a
        inquire (file='A.fortap-work', exist=is_copied)
        print '(l1)', is_copied
        end
        """,
    )
    assert project.fortap("run p.f90").stdout == "F\n"
    assert (
        fortap.open_array(project.path / "A")[...].flatten("F") == 2 * np.arange(32768 * 21)
    ).all()


def test_no_other_statement_takes_an_old_array_from_its_file(project):
    fortap.create_array(project.path / "A", np.full((2, 3), 42.0))
    project.build(
        """
        module m
        contains
          integer function regrow(x)
            real(8), allocatable :: x(:, :)
            deallocate (x)
            allocate (x(2, 3), source=0d0)
            regrow = 0
          end function
          function same(x)
            real(8) :: x(2, 3), same(2, 3)
            integer, pointer :: p
            do i = 1, 30000
              allocate (p)
            end do
            same = x
          end function
        end module
        use m
        real(8), allocatable :: a(:, :)
        character(9) :: what
        !HPF$ OUT-OF-CORE a ('A')
        call get_command_argument(1, what)
        if (what == 'early') a = reshape([0d0], [1, 1])
        allocate (a(2, 3), source=0d0)
        open (10, file='A', status='oldpersistent', recover=.true.)
        read (10, iostat=i) j
        a = same(a)
        print '(f3.0, l2)', a(1, 1), i > 0
        if (what == 'function') i = regrow(a)
        if (what == 'shape') a = reshape(a, [3, 2]) + 0
        open (10, file='other')
        close (10, status='delete')
        end
        """,
        "",
    )
    for what, error in [
        ("early", "is not open"),
        ("function", "under another name"),
        ("shape", "shape"),
    ]:
        assert error in project.sh(f"./program {what}", 2).stderr
    assert project.sh("./program").stdout == "42. T\n" and not (project.path / "other").exists()
    assert (fortap.open_array(project.path / "A")[...] == 42).all()


def test_a_lack_of_space_is_an_error_at_the_start(project):
    project.build(
        """
        real, allocatable :: named(:), scratch(:)
        character(300) :: message
        !HPF$ DISTRIBUTE named(BLOCK)
        !HPF$ OUT-OF-CORE named ('A'), scratch
        open (10, file='A', status='newpersistent', layout='per_processor')
        allocate (named(2_8**42), stat=i, errmsg=message)
        print '(2l1, 1x, a)', i /= 0, allocated(named), trim(message)
        allocate (scratch(2_8**42), stat=i, errmsg=message)
        print '(2l1, 1x, a)', i /= 0, allocated(scratch), trim(message)
        allocate (scratch(2_8**42))
        end
        """,
        "",
    )
    result = project.sh("./program", 2, FORTAP_PROCESSORS="2")
    assert result.stdout.count("TF cannot reserve") == 2 and not list(project.path.glob("A*"))
    assert (
        "p.f90:10: error: cannot reserve 17592186044416 bytes for a scratch file" in result.stderr
    )


def test_damaged_metadata_is_an_error_in_both_readers_and_never_a_crash(project, tool):
    tool("newpersistent sections readwrite")
    file, choose = project.path / "A b.metadata", random.Random(9)
    original = file.read_text()
    for _ in range(150):
        at = choose.randrange(original.index('"sections": ['))
        junk = choose.choice(["", "0", "-", "9" * 19, "[", "}", '"', ",", "7"])
        file.write_text(original[:at] + junk + original[at + choose.randrange(3) :])
        tool("oldpersistent - read")
        try:
            assert read(project).size
        except fortap.FortapError as error:
            assert error.where


def test_records_strings_and_logicals_cross_between_fortran_and_python(project):
    record = np.dtype([("id", "i4"), ("x", "f8", (3, 2)), ("inner%flag", "i4")], align=True)
    data = np.zeros(4, record)
    data["id"], data["x"] = range(4), np.arange(6).reshape(3, 2)
    fortap.create_array(project.path / "P", data, layout="per_processor", processors=3)
    with fortap.create_array(project.path / "S", shape=(2,), dtype="S5") as strings:
        strings[:] = ["ab", "cdefg"]
    project.write(
        "p.f90",
        """
        type flagged
          logical :: flag = .true.
        end type
        type particle
          integer :: id = 9
          real(8) :: x(2, 3) = 0
          type(flagged) :: inner
        end type
        type(particle), allocatable :: old(:), new(:)
        character(5) :: s(2)
        logical, allocatable :: l(:), wrong(:)
        character(99) :: message
        !HPF$ OUT-OF-CORE old ('P'), new ('Q'), s ('S'), l ('L'), wrong ('L')
        open (10, file='P', status='oldpersistent')
        open (11, file='S', status='oldpersistent', action='read')
        open (12, file='L', status='newpersistent')
        allocate (old(4), new(2))
        open (13, file='Q', status='newpersistent')
        l = old%id > 1
        deallocate (l)
        allocate (wrong(5), stat=i, errmsg=message)
        new(2) = old(4)
        print '(4i2, f4.0, 2l2, 1x, 3a)', old%id, old(2)%x(2, 3), i /= 0, allocated(wrong), s, message(:25)
        end
        """,
    )
    assert (
        project.fortap("run p.f90").stdout
        == " 0 1 2 3  5. T F ab   cdefgwrong has the wrong shape\n"
    )
    new = fortap.open_array(project.path / "Q")
    assert new.dtype == record and new[:]["id"].tolist() == [9, 3] and new[0]["inner%flag"]
    assert fortap.open_array(project.path / "L")[:].tolist() == [False, False, True, True]


LOCAL = """
    use mpi
    use fortap_arrays
    real(8), allocatable :: a(:, :)
    !HPF$ TEMPLATE t(7, 10)
    !HPF$ DISTRIBUTE t(CYCLIC(2), BLOCK)
    !HPF$ ALIGN WITH t :: a
    !HPF$ OUT-OF-CORE a ('A b')
    type(fortap_section_info) :: own
    type(fortap_array_info) :: whole
    character(20) :: layout
    call mpi_init(i)
    call get_command_argument(1, layout)
    whole = fortap_array('A b')
    call mpi_barrier(mpi_comm_world, i)
    do iround = 1, 2
      open (10, file='A b', status=merge('oldpersistent', 'newpersistent', whole%exists), layout=layout, view='local')
      own = fortap_section(10)
      allocate (a(own%lower(1):own%upper(1), own%lower(2):own%upper(2)))
      do j = own%lower(2), own%upper(2)
        do i = own%lower(1), own%upper(1)
          k = fortap_global_index(10, 1, i)
          if (fortap_owner(10, [k, j]) /= own%processor) error stop 1
          a(i, j) = merge(a(i, j) + 1, k - 1 + 7d0*(j - 1), whole%exists)
        end do
      end do
      deallocate (a)
      close (10)
      whole%exists = .true.
    end do
    call mpi_finalize(i)
    end
"""


@pytest.mark.gfortran
def test_what_four_ranks_wrote_two_ranks_and_a_serial_program_read(project, tool):
    project.write("mpi.f90", LOCAL)
    project.fortap("instrument mpi.f90 -o out", FC="mpif90")
    project.sh(f"mpif90 -O2 out/mpi.f90 {project.fortap('config --fflags --libs').stdout} -o ranks")
    for layout in LAYOUTS:
        project.sh(f"mpirun --oversubscribe -np 4 ./ranks {layout}")
        assert fortap.open_array(project.path / "A b").processors == (2, 2)
        assert (read(project) == VALUES + 1).all()
        project.sh(f"mpirun --oversubscribe -np 2 ./ranks {layout}")
        assert tool("oldpersistent - readwrite delete") == printed(VALUES + 3)


def test_fortran_agrees_with_a_table_of_owners_for_random_alignments(project):
    project.build(
        """
        use fortap_arrays
        integer, allocatable :: a(:)
        !HPF$ PROCESSORS p(np)
        !HPF$ TEMPLATE, DISTRIBUTE(CYCLIC(nb)) ONTO p :: t(-2000:2000)
        !HPF$ ALIGN a(i) WITH t(is*i + io)
        !HPF$ OUT-OF-CORE a ('A')
        type(fortap_section_info) :: s
        do
          read (*, *, end=9) np, nb, is, io, low, n
          open (10, file='A', status='newscratch', layout='sections')
          allocate (a(low:low + n - 1))
          do ip = 0, np - 1
            s = fortap_section(10, ip)
            print '(*(1x, i0))', (fortap_global_index(10, 1, k, ip), k=int(s%lower(1)), int(s%upper(1)))
          end do
          close (10, status='delete')
          deallocate (a)
        end do
        9 end
        """,
        "",
    )
    choose = random.Random(10)
    ranges = [(1, 7), (1, 9), (-9, 9), (-50, 50), (-20, 20), (1, 80)]
    cases = [case for _ in range(300) if (case := [choose.randint(*each) for each in ranges])[2]]
    project.write("cases", "".join(" ".join(map(str, case)) + "\n" for case in cases))
    lines = project.sh(["sh", "-c", "./program < cases"]).stdout.splitlines()
    assert [list(map(int, line.split())) for line in lines] == [
        [i for i in range(low, low + n) if (stride * i + offset + 2000) // block % count == owner]
        for count, block, stride, offset, low, n in cases
        for owner in range(count)
    ]


@given(
    *(st.integers(*each) for each in [(1, 6), (1, 7), (-8, 8), (0, 30), (1, 60), (0, 59), (1, 9)])
)
def test_python_agrees_with_a_table_of_owners(count, block, stride, offset, extent, start, step):
    spread = Spread("CYCLIC", 0, count, block, stride, offset + 500)
    owners = [(stride * i + offset + 500) // block % count for i in range(extent)]
    owned = [[i for i in range(extent) if owners[i] == owner] for owner in range(count)]
    for owner, indexes in enumerate(owned):
        assert spread.owned_before(owner, extent) == len(indexes)
        assert [spread.global_index(owner, k, extent) for k in range(len(indexes))] == indexes
    wanted = range(start % extent, extent, step)
    found = {
        int(at): owned[owner][k]
        for owner, places, local in spread.split(wanted)
        for at, k in zip(places, local, strict=True)
    }
    assert found == dict(enumerate(wanted))


def test_the_default_grid_is_the_most_nearly_square():
    assert [most_square(n, axes) for n, axes in [(12, 2), (7, 2), (72, 2), (12, 3), (64, 3)]] == [
        *[(4, 3), (7, 1), (9, 8), (3, 2, 2), (4, 4, 4)]
    ]


def test_slices_of_any_layout_equal_those_of_numpy(project):
    choose, data = random.Random(11), np.arange(9 * 8 * 7).reshape(9, 8, 7)
    for number in range(30):
        formats = [
            choose.choice(["*", "BLOCK", "CYCLIC", "CYCLIC(2)", "BLOCK(9)"]) for _ in range(2)
        ] + ["CYCLIC(3)"]
        options = {
            "layout": choose.choice(LAYOUTS),
            "order": choose.choice(["row-major", "column-major"]),
        }
        fortap.create_array(
            project.path / str(number),
            data,
            distribution=formats,
            processors=choose.randint(1, 12),
            **options,
        )
        array = fortap.open_array(project.path / f"{number}.metadata")
        for _ in range(20):
            ends = [None, *range(-7, 7)]
            key = [
                choose.choice(
                    [
                        choose.randrange(-7, 7),
                        slice(*choose.choices(ends, k=2), choose.choice([1, 2, -3])),
                    ]
                )
                for _ in range(choose.randint(0, 3))
            ]
            key.insert(choose.randint(0, len(key)), choose.choice([None, ...]))
            np.testing.assert_array_equal(array[tuple(key)], data[tuple(key)], strict=True)
    assert array.to_dask((4, 4, 4)).sum(axis=1).compute().tolist() == data.sum(axis=1).tolist()
    with pytest.raises(fortap.FortapError, match="File exists"):
        fortap.create_array(project.path / "0", data)


def test_ls_and_convert(project):
    np.save(project.path / "in.npy", VALUES)
    project.fortap(
        "convert in.npy A --to per_processor --distribution 'BLOCK,CYCLIC(2)' --processors 4"
    )
    assert "distributed (BLOCK(4), CYCLIC(2)) over 2 x 2" in project.fortap("ls A").stdout
    assert project.json("ls A.metadata")["sections"][1]["local_bounds"] == [[5, 7], [1, 6]]
    project.fortap("convert A B --to sections --order row-major")
    project.fortap("convert B out.npy --to npy")
    assert (np.load(project.path / "out.npy") == VALUES).all()
    assert "File exists" in project.error("convert A B --to global")
    assert "an array, not a capture" in project.error("convert A C --to netcdf")
    assert "cannot distribute" in project.error("convert A C --to sections --distribution BLOCK")
    assert not list(project.path.glob("C*"))


def test_an_array_of_format_1_still_opens(project, tool):
    for file in (ROOT / "tests/samples/array-1").iterdir():
        shutil.copy(file, project.path / file.name.replace("A", "A b"))
    assert (read(project) == VALUES).all() and tool("oldpersistent - read") == printed(VALUES)
