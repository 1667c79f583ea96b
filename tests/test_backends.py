"""One plan through each backend, read by fortap and by the formats' own readers."""

import shlex
import shutil

import numpy as np
import pytest
from conftest import FC, PP_SER, SERIALBOX
from trials import trials

pytestmark = pytest.mark.gfortran

MODEL = """
module model
  implicit none
  type cell
    real :: normal(3)
    integer(2), allocatable :: links(:)
  end type
  type grid_type
    type(cell) :: cells(2)
    real(8), pointer :: area(:, :) => null()
    character(5) :: label = 'ocean'
  end type
  integer(8) :: steps = 5000000000_8
contains
  subroutine count_up(total)
    integer, intent(out) :: total
    integer, save :: calls = 0
    calls = calls + 1
    total = calls
  end subroutine
  subroutine relax(grid, u, wave, five, flags, names, tiny, quad, none, grown, total, jg, extra)
    type(grid_type), intent(inout) :: grid
    real(8), intent(inout) :: u(0:, -1:)
    complex(8), intent(in) :: wave(:)
    real, intent(in) :: five(:, :, :, :, :), none(:), grown(:)
    logical, intent(in) :: flags(:)
    character(*), intent(in) :: names(:)
    integer(1), intent(in) :: tiny
    real(16), intent(in) :: quad(2)
    integer, intent(out) :: total
    integer, intent(in) :: jg
    real, optional :: extra
    u = u + sum(grid%area) + grid%cells(2)%normal(1) + size(grid%cells(1)%links) + len_trim(grid%label)
    steps = steps + 1
    call count_up(total)
  end subroutine
end module
program main
  use model
  type(grid_type) :: grid
  real(8) :: u(8, 3)
  real :: five(2, 1, 3, 2, 2)
  integer :: i, step, total
  u = reshape([(i, i=1, 24)], shape(u))
  five = reshape([(i, i=1, 24)], shape(five))
  allocate (grid%area(-1:0, 2), source=0.5d0)
  grid%cells = [cell([1, 2, 3], [-7_2, 8_2]), cell([4, 5, 6], null())]
  do step = 1, 2
    call relax(grid, u(::2, :), [(1d0, 2d0), (3d0, -4d0)], five, [.true., .false.], ['ab', achar(233)//'d'], -3_1, &
               [1/3._16, 2._16], five(2:1, 1, 1, 1, 1), [(1.*i, i=1, step + 1)], total, 1)
  end do
  print *, u, total
end program
"""
OPTIONS = (
    """--routine relax --calls all --meta 'dt=0.1*jg' --meta 'when=names(1)' --meta big=steps"""
)
WITH_SERIALBOX = f"--fflags {shlex.quote(SERIALBOX)}"


def assert_equal(project, a, b):
    assert "equal" in project.fortap(f"diff {a} {b}").stdout
    for one, other in zip(project.open(a).savepoints, project.open(b).savepoints, strict=True):
        assert (one.name, one.meta, list(one), one.missing) == (
            other.name,
            other.meta,
            list(other),
            other.missing,
        )
        for name in one:
            assert (one.raw(name), one.bounds(name), one.type_name(name)) == (
                other.raw(name),
                other.bounds(name),
                other.type_name(name),
            )


def captured(project, backend, more=""):
    native = project.capture(MODEL, OPTIONS)
    printed = project.last.stdout
    result = project.fortap(f"run p.f90 {OPTIONS} --backend {backend} -o other {more}")
    assert result.stdout == printed
    assert_equal(project, "capture", "other")
    return native


def check_archive(project, folder, prefix):
    archive = project.archive(folder, prefix)
    points = archive.savepoint_list()
    assert [(p.name, p.metainfo["call"]) for p in points] == [
        ("relax_in", 1),
        ("relax_out", 1),
        ("relax_in", 2),
        ("relax_out", 2),
    ]
    assert points[0].metainfo["big"] == 5_000_000_000 and points[0].metainfo["when"] == "ab"
    assert archive.read("u", points[0]).tolist() == [
        [1, 9, 17],
        [3, 11, 19],
        [5, 13, 21],
        [7, 15, 23],
    ]
    assert archive.read("wave", points[0]).tolist() == [[1, 3], [2, -4]]
    assert archive.read("five", points[0]).shape == (2, 1, 3, 4)
    assert archive.read("grown", points[0]).tolist() == [1, 2] and archive.read(
        "grown@2", points[2]
    ).tolist() == [1, 2, 3]
    assert archive.read("grid%cells(1)%links", points[0]).tolist() == [-7, 8]
    assert archive.read("calls", points[2]).tolist() == [1] and archive.read(
        "flags", points[0]
    ).tolist() == [True, False]
    assert "total" not in archive.fields_at_savepoint(points[0])


@pytest.mark.parametrize("backend", ["serialbox", "pp_ser"])
def test_serialbox_holds_the_same_as_a_native_capture(project, backend):
    captured(project, backend, f"{WITH_SERIALBOX} --prefix sea")
    check_archive(project, "other", "sea")
    assert project.open("other", prefix="sea").savepoints[0]["names"].tolist() == [b"ab", b"\xe9d"]
    assert "native" in project.error("replay other p.f90")
    project.fortap("convert other back --to native")
    project.fortap("replay back p.f90")


def test_upstream_expands_what_the_pp_ser_backend_writes(project):
    project.capture(MODEL, OPTIONS)
    project.fortap(f"instrument p.f90 {OPTIONS} --backend pp_ser --store other -o out")
    text = (project.path / "out/p.f90").read_text()
    assert (
        "!$ser savepoint relax_in" in text
        and "!$ser data u=" in text
        and "!$ser init directory=" in text
    )
    config = project.fortap("config --fflags --libs").stdout
    project.sh([*PP_SER, "-o", "expanded.F90", "out/p.f90"])
    project.sh(f"gfortran -std=f2018 -DSERIALIZE expanded.F90 {config} {SERIALBOX} -o real")
    project.sh("./real")
    assert_equal(project, "capture", "other")
    check_archive(project, "other", "capture")
    project.sh(f"gfortran expanded.F90 {config} -o forgetful")
    assert "-DSERIALIZE" in project.sh("./forgetful").stderr


def test_pp_ser_without_serialbox_captures_natively_and_serialbox_is_refused(project):
    captured(project, "pp_ser")
    assert "-lSerialboxFortran" in project.error(f"run p.f90 {OPTIONS} --backend serialbox")


def test_the_programs_own_directives_and_the_backends_stay_apart(project):
    text = """
    subroutine s(x)
      real :: x
      x = x + 1
    end subroutine
    program p
      real :: x = 1
      call s(x)
      !$ser init directory='own' prefix='mine'
      !$ser savepoint here
      !$ser off
      call s(x)
      !$ser data never=x
      !$ser on
      !$ser data x=x
    end program
    """
    project.write("p.f90", text)
    project.fortap(f"run p.f90 --routine s --calls all --backend pp_ser {WITH_SERIALBOX}")
    assert not (project.path / "own").exists()
    project.fortap(f"run p.f90 --routine s --calls all --ser --backend pp_ser {WITH_SERIALBOX}")
    assert [dict(point) for point in project.open("own").savepoints] == [{"x": 3}]
    assert [point["x"] for point in project.open().savepoints] == [1, 2, 2, 3]
    assert project.open().runs == [1, 2] and len(project.open(run=1).savepoints[3]["x"].shape) == 0


def test_netcdf_holds_the_same_as_a_native_capture(project):
    import xarray

    captured(project, "netcdf")
    header = project.sh("ncdump -h other/capture.nc").stdout
    assert (
        "double u(savepoint, dim2.-1..1, dim1.0..3)" in header
        and "u:lower_bounds = 0LL, -1LL" in header
    )
    with xarray.open_dataset(project.path / "other/capture.nc") as data:
        assert data["savepoint"].values.tolist() == ["relax_in", "relax_out"] * 2
        assert data["meta.call"].values.tolist() == [1, 1, 2, 2] and data["meta.when"][0] == "ab"
        assert np.isnan(data["wave"][1]).all()
        assert data["u"][0].T.values.tolist() == project.open().savepoints[0]["u"].tolist()
    assert not list(project.path.rglob("*.journal"))
    shutil.copy(project.path / "other/capture.nc", project.path / "alone.nc")
    assert_equal(project, "capture", "alone.nc")
    project.fortap("convert alone.nc back --to native")
    project.fortap("replay back p.f90")


def test_netcdf_takes_many_variables_and_metadata_that_only_some_savepoints_have(project):
    import xarray

    text = """
    module m
      type cell
        real(8), allocatable :: a(:)
      end type
    contains
      subroutine s(cells)
        type(cell), intent(in) :: cells(:)
        !$DSL START STENCIL(name=inner; n=size(cells))
        print *, cells(1)%a(1)
        !$DSL END STENCIL(name=inner)
      end subroutine
    end module
    use m
    type(cell) :: cells(60)
    do k = 1, 3
      cells = [(cell(spread(1d0*i*k, 1, 10000)), i=1, 60)]
      call s(cells)
    end do
    end
    """
    options = "--routine s --stencils --calls all --meta \"kind='sea'\" --backend netcdf"
    points = project.capture(text, options).savepoints
    with xarray.open_dataset(project.path / "capture/capture.nc") as data:
        assert data["savepoint"].values.tolist() == [point.name for point in points]
        assert data["meta.kind"].values.tolist() == [p.meta.get("kind", "") for p in points]
        for i in (1, 60):
            assert data[f"cells({i})%a"][::4, -1].values.tolist() == [i, 2 * i, 3 * i]


def test_netcdf_writes_large_fields_in_slabs_and_survives_a_kill(project):
    text = """
    subroutine s(a, b, c, like_c, zero)
      real(8), intent(in) :: a(70001, 3, 2), b(300007), c(5000)
      real(8), intent(out) :: like_c(5000), zero(1500)
      like_c = c
      like_c(2500) = 0
      zero = 0
    end
    real(8), allocatable :: a(:)
    real(8) :: like_c(5000) = 0, zero(1500) = 0
    a = [(i, i=1, 420006)]
    call s(a, a, a, like_c, zero)
    call kill(getpid(), 9)
    end
    """
    project.write("p.f90", text)
    project.fortap(
        "run p.f90 --routine s --backend netcdf --fflags=-ffpe-trap=invalid,zero,overflow", 137
    )
    shutil.copy(project.path / "capture/capture.nc", project.path / "alone.nc")
    assert (project.path / "capture/run-1/capture.nc.journal").stat().st_size < 100_000
    with open(project.path / "capture/capture.nc", "r+b") as file:
        file.write(bytes(4096))  # as a kill can spoil HDF5's tables
    project.fortap("convert capture again.nc --to netcdf")
    assert "alone.nc.journal" in project.fortap("ls alone.nc").stderr
    for path in ("capture", "capture/capture.nc", "again.nc"):
        with pytest.warns(UserWarning, match="killed"):
            point, end = project.open(path).savepoints
        assert np.flatnonzero(end["like_c"] != point["c"]) == 2499 and not end["zero"].any()
        assert np.array_equal(point["a"].ravel("F"), np.arange(1, 420007))
        assert np.array_equal(point["b"], np.arange(1, 300008))


def test_the_journal_finds_fields_that_look_like_each_other_or_like_empty_room(project):
    text = """
    subroutine s(a)
      real(8), intent(in) :: a(:)
    end
    interface
      subroutine s(a)
        real(8), intent(in) :: a(:)
      end
    end interface
    real(8), allocatable :: a(:)
    integer(8) :: seed
    character(9) :: word
    call get_command_argument(1, word); read (word, *) seed
    open (10, file='expected', access='stream', status='replace')
    do k = 1, 150
      n = 2**pick(19) + 100*pick(3)
      x = pick(2)
      a = spread(1d0*x, 1, n)
      do i = 1, pick(3)
        j = min(n, 1 + pick(n + n/2))
        a(j) = k
      end do
      call s(a)
      write (10) a
    end do
    close (10)
    call kill(getpid(), 9)
    contains
      integer function pick(n)
        seed = mod(seed*48271, 2147483647_8)
        pick = mod(seed, int(n, 8))
      end function
    end
    """
    project.write("p.f90", text)
    project.fortap("instrument p.f90 --routine s --calls all --backend netcdf -o out")
    project.sh(f"{FC} out/p.f90 {project.fortap('config --fflags --libs --backend netcdf').stdout}")
    for choose in trials(2):
        project.sh(f"./a.out {choose.randrange(1, 10**9)}", -9)
        with open(project.path / "capture/capture.nc", "r+b") as file:
            file.write(bytes(64))
        with pytest.warns(UserWarning, match="killed"):
            found = b"".join(point.raw("a") for point in project.open().select("s_in"))
        assert found == (project.path / "expected").read_bytes()
        shutil.rmtree(project.path / "capture")


@pytest.mark.parametrize("backend", ["serialbox", "netcdf"])
def test_each_rank_and_thread_reaches_the_backend_through_the_launcher(project, backend):
    project.write(
        "fortap.toml",
        f'routine = ["s"]\nbackend = "{backend}"\nprefix = "sea"\ncalls = "all"\nranks = "1-"',
    )
    text = """
    subroutine s(n)
      integer, intent(in) :: n
    end
    program p
      use mpi
      call mpi_init(i)
      call mpi_comm_rank(mpi_comm_world, me, i)
      !$omp parallel do num_threads(4)
      do i = 1, 8
        call s(10*me + i)
      end do
      call mpi_finalize(i)
    end
    """
    project.write("p.f90", text)
    project.sh(f"fortap fc mpif90 -fopenmp -c p.f90 {SERIALBOX.split()[0]}")
    project.sh(f"fortap fc mpif90 -fopenmp p.o -o model {SERIALBOX}")
    project.sh("mpirun --oversubscribe -np 3 ./model")
    assert project.open().ranks == [1, 2]
    assert sorted(point["n"] for point in project.open(rank=2).select("s_in")) == list(
        range(21, 29)
    )
    name = "sea_rank2.nc" if backend == "netcdf" else "MetaData-sea_rank2.json"
    assert len(project.open(f"capture/{name}").savepoints) == 16


@pytest.mark.parametrize("first", ["serialbox", "netcdf"])
def test_a_capture_survives_a_trip_through_each_format(project, first):
    project.capture(MODEL, OPTIONS)
    second = {"serialbox": "netcdf", "netcdf": "serialbox"}[first]
    for source, target in [("capture", first), (first, second), (second, "native")]:
        project.fortap(f"convert {source} {target} --to {target}")
        assert_equal(project, "capture", target)
    check_archive(project, "serialbox", "capture")
    project.fortap("replay native p.f90")
