"""`!$ser` directives, and fortap's m_serialize behind them."""

import re
import textwrap

import numpy as np
import pytest
from conftest import FC, FORTAP
from stores import flip, rewrite_index

OURS = [FORTAP, "pp-ser"]

# All of this is what pp_ser.py gets right.
CLASSIC = """
module physics
  implicit none
  integer, parameter :: wp = 8
contains
  subroutine column(u, n, on)
    real(wp), intent(in) :: u(:, :, :)
    integer, intent(in) :: n
    logical, intent(in), optional :: on
    !$ser verbatim integer :: k
    !$ser verbatim real(wp) :: work(2)
    !$ser zero work
    !$ser savepoint Column-In n=n dt=0.1 wide=0.1_wp big=5000000000_8 tag='a b' ok=.true.
    !$ser data u=u slice=u(:,1,:) twice=2*u &
    !$ser&     n=n work=work
    !$SER DAT on=on IF PRESENT(on)
    !$ser verbatim do k = 1, size(u, 3)
    !$ser data_kbuff k=k k_size=size(u,3) levels=u(:,:,k)
    !$ser verbatim end do
  end subroutine
end module physics
program classic
  use physics
  implicit none
  real(wp) :: u(3, 2, 2)
  character(6) :: label = 'hello'
  logical :: mask(2) = [.true., .false.]
  integer :: i = 0
  u = reshape([(i, i=1, 12)], shape(u))
  !$ser init directory='ser' prefix='Gen'//'erator' mpi_rank=3 ARCHIVE
  !$ser metainfo model='test' i
  !$ser mode write
  call column(u, 1)
  !$ser off
  call column(u, 2)
  !$ser on
  call column(u + 1, 3, .true.)
  !$ser sav last
  !$ser data label=label mask=mask
  !$ser cleanup
  print *, 'done'
end program classic
"""


def serialized(project, text, name="p.f90", options="", status=0, **env):
    project.write(name, text)
    project.last = project.fortap(f"run {name} {options}", status, **env)


def test_directives_act_in_a_run_that_names_no_pass(project):
    serialized(project, CLASSIC.replace("ARCHIVE", ""))
    assert project.last.stdout.split() == ["done"]
    store = project.open("ser")
    first, third, last = store.savepoints
    assert store.ranks == [3] and store.meta["model"] == "test"
    assert first.meta == {
        "n": 1,
        "dt": np.float32(0.1),
        "wide": 0.1,
        "big": 5_000_000_000,
        "tag": "a b",
        "ok": True,
    }
    assert (
        list(first) == ["u", "slice", "twice", "n", "work", "levels"] and first.name == "Column-In"
    )
    assert np.array_equal(first["levels"], first["u"]) and np.array_equal(
        first["twice"], 2 * first["u"]
    )
    assert first["slice"].tolist() == [[1, 7], [2, 8], [3, 9]] and third["on"] and third["n"] == 3
    assert (last["label"], last["mask"].tolist()) == ("hello ", [True, False])
    assert len(project.open("ser", prefix="Generator_rank3").savepoints) == 3


def test_they_rest_beside_another_pass_unless_asked(project):
    project.capture(CLASSIC.replace("ARCHIVE", ""), "--routine column")
    assert not (project.path / "ser").exists()
    for asked in ("--ser", "-DSERIALIZE"):
        project.fortap(f"run p.f90 --routine column {asked}")
        assert len(project.open("ser").savepoints) == 3 and project.open().savepoints[0]["n"] == 1
    assert project.open("ser").runs == [1, 2]
    assert "no output to compare" in project.fortap("replay capture p.f90", status=2).stdout
    project.write("plain.f90", "end")
    assert "nothing to capture" in project.error("run plain.f90")


@pytest.mark.gfortran
@pytest.mark.parametrize("archive", ["Binary", "NetCDF"])
def test_either_half_can_be_swapped_for_serialboxs(project, archive):
    text = CLASSIC.replace("ARCHIVE", f"archive='{archive}'")
    if archive == "NetCDF":  # in which Serialbox cannot write logicals
        text = text.replace(" mask=mask", "").replace("!$SER DAT on=on", "!")
    project.write("p.f90", text)
    for folder, expander in [("theirs", {}), ("mixed", {"expander": OURS})]:
        project.with_serialbox("p.f90", **expander)
        project.sh("./real")
        (project.path / "ser").rename(project.path / folder)
    project.fortap("run p.f90")
    for name in ("MetaData-Generator_rank3.json", "ArchiveMetaData-Generator_rank3.json"):
        assert (project.path / "theirs" / name).read_text() == (
            project.path / "mixed" / name
        ).read_text()
    assert "equal" in project.fortap("diff theirs ser").stdout
    assert project.open("theirs").meta == project.open("ser").meta
    project.fortap("convert ser converted --to serialbox")
    if archive == "Binary":
        ours, theirs = (
            project.archive(folder, "Generator_rank3") for folder in ("converted", "theirs")
        )
        assert (
            ours.savepoint_list() == theirs.savepoint_list()
            and ours.global_metainfo == theirs.global_metainfo
        )
        for point in theirs.savepoint_list():
            assert sorted(ours.fields_at_savepoint(point)) == sorted(
                theirs.fields_at_savepoint(point)
            )
            for name in theirs.fields_at_savepoint(point):
                assert ours.get_field_metainfo(name) == theirs.get_field_metainfo(name)
                assert np.array_equal(ours.read(name, point), theirs.read(name, point))


READER = """
module m
  type pair
    real :: b(2)
  end type
  real, parameter :: constant = 2
contains
  pure integer function unrelated(a)
    real(8), intent(in) :: a(:)
    unrelated = size(a)
  end function
  subroutine s(a, n, x, text, flag, old)
    real(8), dimension(:), &
      & intent ( in ) :: a
    integer, intent(in) :: n
    type(pair), intent(in) :: x
    character(*) :: text
    logical :: flag(2)
    real :: old
    intent(in) :: &
      old
    !$ser savepoint in n=n m=(n==0) IF n > 0 .and. n < 9
\t!$ser data a = a(1: n-1) count=size(a) b=x%b ! comment=here
    !$ser data text=text flag=flag old=old c=constant sum = n + 1 f=unrelated(a) if(n /= 0)
    print '(5f8.4, 3f4.0, 1x, a, 2l2)', a, x%b, old, text, flag
  end subroutine
end module
program p
  use m
  real(8) :: a(10) = SCALE*[(i, i=1, 10)]
  type(pair) :: x = pair(SCALE*[5, 6])
  character(4) :: text = merge('one ', 'nine', SCALE == 1)
  logical :: flag(2) = [SCALE == 1, .false.]
  real :: old = SCALE
  !$ser init directory='ser' INIT
  !$ser mode MODE
  call s(a(::2), 5, x, text, flag, old)
  !$ser cleanup
end program
"""
WRITING = READER.replace("SCALE", "1").replace("INIT", "prefix='ref'").replace("MODE", "write")
READING = (
    READER.replace("SCALE", "9")
    .replace("INIT", "prefix='new' prefix_ref='ref' MORE")
    .replace("MODE", "read")
)
READ_BACK = "  1.0000  3.0000  5.0000  7.0000 81.0000  5.  6.  1. one  T F\n"


def test_what_pp_ser_py_gets_wrong_is_written_and_read_back(project):
    serialized(project, WRITING)
    (point,) = project.open("ser").savepoints
    assert point.meta == {"n": 5, "m": False} and point["a"].tolist() == [1, 3, 5, 7]
    assert list(point) == ["a", "count", "b", "text", "flag", "old", "c", "sum", "f"]
    assert (point["count"], point["sum"], point["f"]) == (5, 6, 5)
    serialized(project, READING.replace("MORE", ""))
    assert project.last.stdout == READ_BACK
    assert "new, ref" in project.error("ls ser")


@pytest.mark.gfortran
def test_an_archive_and_a_capture_serve_as_each_others_reference(project):
    project.write("p.f90", WRITING)
    project.with_serialbox("p.f90", expander=OURS)
    project.sh("./real")
    serialized(project, READING.replace("MORE", ""))
    assert project.last.stdout == READ_BACK
    (project.path / "ser/ref_a.dat").write_bytes(bytes(31))
    assert "ref_a.dat: it is cut off" in project.fortap("run p.f90", 1).stderr
    table = project.path / "ser/ArchiveMetaData-ref.json"
    table.write_text(re.sub(r'("a": \[\s*\[\s*)0', r"\g<1>8", table.read_text()))
    assert "inconsistent at a" in project.fortap("run p.f90", 1).stderr
    serialized(project, WRITING.replace("'ser'", "'native'"))
    project.fortap("convert native converted --to serialbox")
    project.write("p.f90", READING.replace("MORE", "directory_ref='converted'"))
    project.with_serialbox("p.f90", expander=OURS)
    assert project.sh("./real").stdout == READ_BACK


def test_a_read_mode_checks_an_archive_that_fortap_wrote(project):
    serialized(project, WRITING.replace("'ser'", "'native'"))
    project.fortap("convert native ser --to serialbox")
    project.build(READING.replace("MORE", ""), "--ser")
    assert project.sh("./program").stdout == READ_BACK
    flip(project.path / "ser/ref_a.dat", 9)
    assert "the data of a in ser/ref_a.dat is damaged" in project.sh("./program", 1).stderr
    flip(project.path / "ser/ref_a.dat", 9)
    rewrite_index(
        project.path / "ser/fortap-ref.index", lambda line: line.get("meta", {}).update(n=6)
    )
    assert "remove that index" in project.sh("./program", 1).stderr


def test_a_perturbed_read_stays_within_its_bound(project):
    serialized(project, WRITING)
    noisy = READING.replace("MORE", "rprecision=1d-2 rperturb=-2d0").replace(
        "mode read", "mode read-perturb"
    )
    outputs = []
    for seed in ("1", "1", "2"):
        serialized(project, noisy, FORTAP_SEED=seed)
        outputs.append([float(word) for word in project.last.stdout.split()[:4]])
    errors = abs(np.array(outputs) / [1, 3, 5, 7] - 1)
    assert outputs[0] == outputs[1] != outputs[2] and 0.005 < errors.max() <= 0.0201


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("call s(a(::2), 5,", "call s(a(::2), 4,", 'has no a at the savepoint "in"'),
        ("a(1: n-1)", "a(1:n)", "a is real*8 [5] in the program, but real*8 [4]"),
        ("real :: old", "real(8) :: old", "old is real*8 [] in the program, but real*4 []"),
        ("prefix_ref='ref'", "prefix_ref='other'", "no capture or archive with the prefix other"),
        ("prefix_ref='ref'", "", "give it prefix_ref"),
    ],
)
def test_a_read_that_does_not_fit_stops_the_program(project, old, new, message):
    serialized(project, WRITING)
    serialized(project, READING.replace("MORE", "").replace(old, new), status=1)
    assert message in project.last.stderr and not project.last.stdout


def test_code_that_calls_the_modules_relinks_unchanged(project):
    text = """
    program direct
      use m_serialize
      type(t_serializer) :: one, two
      type(t_savepoint) :: point, other
      real(8) :: x(4, 3) = 1.5, y(4, 3), dt
      integer(8) :: big
      complex :: z(2) = (1, 2)
      logical :: on
      call fs_create_serializer('d', 'one', 'w', one)
      call fs_create_serializer('d', 'two', 'w', two)
      call fs_create_savepoint('a', point)
      call fs_create_savepoint('b', other)
      call fs_add_savepoint_metainfo(other, 'step', 7)
      call fs_write_field(one, point, 'x', x, minushalos=[1, 0], plushalos=[2, 0])
      call fs_write_field(one, other, 'x', x(:2, :))
      call fs_write_field(two, point, 'z', z)
      call fs_write_field(one, point, 'late', 1)
      call fs_write_field(one, point, 'late', 2)
      call fs_add_serializer_metainfo(one, 'dt', 0.25)
      call fs_add_serializer_metainfo(one, 'on', .true.)
      call fs_add_field_metainfo(one, 'x', 'big', 5000000000_8)
      call fs_register_field(one, 'planned', 'double', 8, 5, 6, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
      print *, fs_field_exists(one, 'x'), fs_field_exists(one, 'z'), fs_get_total_size(one, 'planned')
      call fs_destroy_serializer(one)
      call fs_create_serializer('d', 'one', 'a', one)
      call fs_write_field(one, other, 'added', 3)
      call fs_write_field(one, other, 'x', x)
      call fs_destroy_serializer(one)
      call fs_create_serializer('d', 'one', 'r', one)
      call fs_read_field(one, point, 'x', y)
      call fs_get_serializer_metainfo(one, 'dt', dt)
      call fs_get_serializer_metainfo(one, 'on', on)
      call fs_get_field_metainfo(one, 'x', 'big', big)
      call fs_get_savepoint_metainfo(other, 'step', i)
      print *, nint(sum(y)), nint(4*dt), on, big, i, fs_serializer_openmode(one)
      print *, fs_get_size(one, 'x'), fs_get_rank(one, 'x'), fs_get_halos(one, 'x')
    end program
    """
    project.write("p.f90", text)
    project.sh(f"{FC} p.f90 {project.fortap('config --fflags --libs').stdout} -o program")
    result = project.sh("./program")
    assert (
        " ".join(result.stdout.split()) == "T F 30 18 1 T 5000000000 7 r 4 3 0 0 2 1 2 0 0 0 0 0 0"
    )
    assert "warning" not in result.stderr
    store = project.open("d", prefix="one")
    listed = [(point.name, *point) for point in store.savepoints]
    assert listed == [("a", "x", "late"), ("b", "x"), ("a", "late"), ("b", "added", "x")]
    assert (
        store.savepoints[1]["x"].shape == (2, 3) and store.field_meta("x")["big"] == 5_000_000_000
    )
    assert project.open("d/two.fortap").savepoints[0]["z"].tolist() == [1 + 2j] * 2


@pytest.mark.gfortran
def test_a_killed_program_keeps_every_field_that_it_wrote(project):
    text = "!$ser init directory='.' prefix='p'\n!$ser savepoint a\n!$ser data i=1 j=2\ncall kill(getpid(), 9)\nend\n"
    serialized(project, text, status=137)
    with pytest.warns(UserWarning, match="killed"):
        assert dict(project.open(".").savepoints[0]) == {"i": 1, "j": 2}


def test_levels_of_two_passes_and_unfinished_ones(project):
    text = """
    real :: q(2, 2)
    !$ser init directory='ser' prefix='p' unique_id=.true.
    do k = 3, 1, -1
      do pass = 1, 2
        q = 10*pass + k
        !$ser savepoint corners
        !$ser kbu k=k k_size=3 q=q
      end do
    end do
    !$ser data_kbuff k=1 k_size=2 half=q
    !$ser verbatim call finalize_kbuff()
    end
    """
    serialized(project, text.replace("pass", "ipass"))
    first, second = project.open("ser").savepoints
    assert (first.meta, first["q"][0, 0].tolist()) == ({"ID": 5}, [11, 12, 13])
    assert second["q"][1, 1].tolist() == [21, 22, 23] and "levels" in second.missing["half"]
    assert "half" in project.last.stderr


@pytest.mark.gfortran
def test_accdata_and_threads(project):
    text = """
    program p
      real :: a_rather_long_name_for_an_array_on_the_device(4, 2) = 1, b(4) = 2
      !$ser init directory='ser' prefix='p'
      !$ser savepoint device
      !$acc data copy(a_rather_long_name_for_an_array_on_the_device, b)
      !$ser accdata a=a_rather_long_name_for_an_array_on_the_device(lbound(b, 1):ubound(b, 1), 1) c=b*2
      !$acc end data
      !$omp parallel do default(none) shared(ppser_savepoint, ppser_serializer, ppser_serializer_ref, ppser_zrperturb)
      do i = 1, 50
        !$ser data i=i
      end do
    end program
    """
    serialized(project, text, options="--fflags '-fopenacc -fopenmp'", OMP_NUM_THREADS="4")
    points = project.open("ser").savepoints
    assert points[0]["c"].tolist() == [4] * 4 and sorted(point["i"] for point in points) == list(
        range(1, 51)
    )
    expanded = project.fortap("pp-ser p.f90 -p -a on_gpu").stdout
    assert "ACC_PREFIX update host (b) if_present, if (on_gpu)" in expanded
    assert expanded.count("ACC_PREFIX update device (") == 2 and "#define" not in expanded


def test_fixed_form_includes_and_verbatim_modules(project):
    project.write("src/z_helper.f90", "module helper\ninteger :: answer = 42\nend module\n")
    project.write("src/part.inc", "c$ser data included=answer\n")
    text = """
    |      recursive subroutine s(x)
    |!$ser verbatim use helper
    |      real x
    |!$ser verbatim integer a_long_name_that_goes_on, another_long_name
    |!$ser savepoint fixed
    |!$ser data x=x a_long_name_for_a_field_in_fixed_form_that_needs_folding=answer
    |!$ser&     y=x+1
    |      include 'part.inc'
    |!$ser verbatim if (x > 0) return
    |      x = 0
    |      end
    |!$ser init directory='ser' prefix='p'
    |      y = 1
    |      call s(y)
    |      end
    """
    project.write("src/a.f", text)
    project.fortap("run src --ser --routine s")
    assert list(project.open("ser").savepoints[0].values()) == [1, 42, 2, 42]
    assert [point.name for point in project.open().savepoints] == ["s_in", "s_out"]


def test_an_unchanged_build_serializes_through_the_launcher(project):
    module, main = CLASSIC.replace("ARCHIVE", "").split("program classic\n", 1)
    project.write("physics.f90", module)
    project.write("main.f90", "program classic\n" + main)
    project.write("user.f90", "module user\nuse m_serialize\nend module\n")
    for flag in ("-DSERIALIZE", ""):
        for name in ("physics", "user", "main"):
            project.sh(f"fortap fc {FC} {flag} -c {name}.f90")
        project.sh(f"fortap fc {FC} physics.o main.o -o model")
        project.sh("./model")
        project.write("fortap.toml", "ser = true\n")
    assert project.open("ser").runs == [1, 2] and len(project.open("ser").savepoints) == 3


def written_then_read(project, text, mode="read", status=0):
    """The program has VALUE in its variables: 5 when it writes, and 1 when it reads."""
    text = textwrap.dedent(text)
    init = "!$ser init directory='ser' prefix='p'{}\n!$ser mode {}"
    serialized(
        project, text.replace("VALUE", "5").replace("START", init.format("", "write")), "p.F90"
    )
    more = " directory_ref='./ser' prefix_ref='p' rprecision=1d0 rperturb=1d-9"
    for _ in range(2):  # reading leaves the reference in place
        serialized(
            project,
            text.replace("VALUE", "1").replace("START", init.format(more, mode)),
            "p.F90",
            status=status,
        )
    return project.last.stdout.split()


def test_a_name_that_is_a_constant_elsewhere_is_read(project):
    text = """
    module grid
      integer :: levels = VALUE
    end module
    module m
      integer, parameter :: levels = 9
    contains
      subroutine s
        use grid
    #ifdef NEVER
        integer, parameter :: dt = 9
    #else
        integer :: dt = VALUE
    #endif
        integer :: n = VALUE
        real, allocatable :: nothing(:)
        block
          integer, parameter :: n = 9
        end block
        !$ser data levels=levels dt=dt n=n nothing=nothing
        print *, levels, dt, n
      end subroutine
    end module
    program p; use m; implicit none
    START
    !$ser savepoint a
    call s
    end
    """
    assert written_then_read(project, text) == ["5"] * 3


INTERFACES = """
module m
  type, abstract :: base
  contains
    procedure(action), deferred :: act
  end type
  type, extends(base) :: child
  contains
    procedure :: act
  end type
  abstract interface
    subroutine action(this, x)
      import
      class(base), intent(in) :: this
      real, intent(in) :: x
    end subroutine
  end interface
contains
  subroutine act(this, x)
    class(child), intent(in) :: this
    real, intent(in) :: x
    !$ser data x=x
    print *, nint(x)
  end subroutine
end module
program p
  use m
  type(child) :: c
  real :: x = VALUE
START
  !$ser savepoint a
  call c%act(x)
end program
"""


def test_a_routine_whose_interface_must_match_another_reads_its_input(project):
    assert written_then_read(project, INTERFACES) == ["5"]


@pytest.mark.gfortran
def test_such_a_routine_compiles_against_serialbox_too(project):
    project.write(
        "p.f90",
        INTERFACES.replace("VALUE", "5").replace("START", "!$ser init directory='ser' prefix='p'"),
    )
    project.with_serialbox("p.f90", expander=OURS)
    assert project.sh("./real").stdout.split() == ["5"]


@pytest.mark.gfortran
def test_what_cannot_be_read_into_is_named(project):
    assert written_then_read(
        project, INTERFACES.replace("act(x)", "act(VALUE.)"), "read-perturb"
    ) == ["1"]
    assert "x is a constant" in project.last.stderr
    text = "real :: v(3) = VALUE\ninteger :: at(2) = [1, 3]\nSTART\n!$ser savepoint a\n!$ser data w=v(at(1)) v=v(at)\nend\n"
    written_then_read(project, text, status=1)
    assert "cannot read v: it has a vector subscript" in project.last.stderr


def test_savepoints_that_come_again_keep_their_fields_together(project):
    text = """
    !$ser init directory='ser' prefix='p'
    do i = 1, LAST
      !$ser savepoint same
      !$ser data b=10*i if i > 1
      !$ser data a=i
      !$ser savepoint step n=i if i /= SKIPPED
      !$ser data a=i if i /= SKIPPED
      do k = 1, 3
        !$ser savepoint tile n=i
        !$ser data_kbuff k=k k_size=3 q=10*i+k if k /= 1 .or. i /= 1
      end do
    end do
    !$ser savepoint step n=1
    !$ser data text='a &
    !$ser&b'
    end
    """
    serialized(project, text.replace("LAST", "3").replace("SKIPPED", "0"))
    store = project.open("ser")
    assert [dict(point) for point in store.select("same")] == [
        {"a": 1},
        {"b": 20, "a": 2},
        {"b": 30, "a": 3},
    ]
    assert dict(store.savepoint("step", n=1)) == {"a": 1, "text": "a b"}
    assert (
        store.savepoint("tile", n=2)["q"].tolist() == [21, 22, 23]
        and store.savepoint("tile", n=1).missing
    )
    serialized(project, text.replace("LAST", "3").replace("SKIPPED", "2"))
    (difference,) = project.json("diff ser/p.fortap/run-1 ser", 1)["differences"]
    assert difference["savepoint"]["meta"] == {"n": 2}


def test_a_rank_never_reads_an_older_run_than_the_others(project):
    text = "!$ser init directory='ser' prefix='p' mpi_rank=RANK MORE\n!$ser savepoint a\n!$ser data i=i\nend\n"
    for rank, job in [("1", "first"), ("0", "second")]:
        serialized(project, text.replace("RANK", rank).replace("MORE", ""), FORTAP_JOB=job)
    serialized(
        project, text.replace("RANK", "1").replace("MORE", "prefix_ref='p' mode=1"), status=1
    )
    assert "for this rank" in project.last.stderr


def test_the_compiler_names_the_directives_line(project):
    serialized(
        project, "implicit none\ninteger :: a\n!$ser data a=a b=a c=typo\n\n\n\n\n\nend\n", status=2
    )
    assert "p.f90:3:" in project.last.stderr
