"""An out-of-core array is an ordinary array to the rest of the program."""

import shlex

import pytest
from conftest import FC, GNU, ROOT

import fortap

STRICT = "-O2 -fcheck=all -std=f2018 -Wall -Werror -Wno-unused" if GNU else "-O2"


def same_results(project, text, name="p.f90", fflags="", options="", **env):
    """To the plain compiler, the directives are comments."""
    project.write(name, text)
    project.sh(f"{FC} {fflags} {name} -o plain")
    for module in project.path.glob("*mod"):
        module.unlink()
    before = set(project.path.iterdir())
    result = project.fortap(f"run {name} {options} --fflags {shlex.quote(fflags)}", **env)
    assert result.stdout == project.sh("./plain").stdout
    assert options or set(project.path.iterdir()) == before
    return result


# Stops the program unless the array's memory is a file that has no name.
ON_DISK = """
    subroutine check(first)
      use iso_c_binding
      character, target :: first
      character(400) :: line
      integer(c_intptr_t) :: from, to, address
      character(20) :: expected
      call get_environment_variable('ON_DISK', expected)
      if (expected == '') return
      address = transfer(c_loc(first), address)
      open (newunit=iunit, file='/proc/self/maps', action='read')
      do
        read (iunit, '(a)') line
        read (line(:index(line, '-') - 1), '(z16)') from
        read (line(index(line, '-') + 1:index(line, ' ') - 1), '(z16)') to
        if (from <= address .and. address < to) exit
      end do
      close (iunit)
      if (index(line, '(deleted)') == 0) error stop 'in memory'
    end
"""


def test_every_kind_of_array_is_in_a_file_and_behaves_as_declared(project):
    project.write("check.f90", ON_DISK)
    project.sh(f"{FC} -c check.f90")
    same_results(
        project,
        """
        module m
          implicit none
          integer, parameter :: n = 6
          type particle
            real :: x(3) = 1
            integer :: id = -1
          end type
          real(8), dimension(0:n, 2) :: fixed = 2, other
          type(particle), private :: swarm(5)
          complex, allocatable, target :: z(:)
          character(3) :: words(2) = ['one', 'two']
          !HPF$ OUT-OF-CORE: fixed (), swarm
          !hpf$ out_of_core :: z, &
          !hpf$   words
          interface
            subroutine check(first)
              type(*) :: first
            end subroutine
          end interface
        contains
          recursive subroutine work(k, grown)
            integer, intent(in) :: k
            real, allocatable, intent(inout) :: grown(:)
            real :: automatic(-k:k)
            integer :: kept(2) = 7, seven(2, 1, 2, 1, 2, 1, 2)
            logical flags
            dimension flags(k + 1)
            !HPF$ OUT-OF-CORE automatic, kept, seven, flags
            automatic = k; seven = k; flags = .true.; kept = kept + 1
            call check(automatic(-k)); call check(kept(1)); call check(seven(1, 1, 1, 1, 1, 1, 1)); call check(flags(1))
            if (k > 1) call work(k - 1, grown)
            grown = [grown, sum(automatic)]
            print *, lbound(automatic), kept, sum(seven), count(flags), swarm(k), allocated(grown)
          end subroutine
          pure real function total(k)
            integer, intent(in) :: k
            real :: terms(k)
            !HPF$ OUT-OF-CORE terms
            terms = 3
            total = sum(terms)
          end function
        end module
        program main
          use m, renamed => z
          implicit none
          real, allocatable :: a(:), plain(:), empty(:)
          complex, pointer :: p(:)
          integer :: i, status
          !HPF$ OUT-OF-CORE a, empty
          if (n > 0) allocate (plain(2), a(3), empty(0), source=1., stat=status)
          allocate (complex :: renamed(4))
          call check(a(1)); call check(renamed(1)); call check(fixed(0, 1))
          renamed = [(cmplx(i, -i), i=1, 4)]
          p => renamed(2::2)
          other = 1
          fixed = cshift(fixed + other, 1)
          call check(fixed(0, 1))
          where (real(renamed) > 2) renamed = 0
          call work(2, a)
          a(size(a):1:-1) = a
          print *, a, p, lbound(fixed), sum(fixed), words, total(4), size(empty), status
          deallocate (a)
          print *, allocated(a)
        end
        """,
        fflags=f"{STRICT} {project.path}/check.o",
        ON_DISK="yes",
    )


def test_fixed_form_and_all_mapping_directives(project):
    same_results(
        project,
        """
        |      PARAMETER (N = 8, NB = 2)
        |      REAL*8 A(N,N), B(N,N), C, X(N)
        |      DIMENSION C(N, 0:3)
        |      CHARACTER S(4)*5
        |CHPF$ PROCESSORS P(2, NUMBER_OF_PROCESSORS())
        |*HPF$ TEMPLATE TEMP(100,100)                                            CARD0010
        |!HPF$ DISTRIBUTE TEMP(CYCLIC(NB),
        |!HPF$1                BLOCK) ONTO P
        |!HPF$ ALIGN WITH TEMP :: A,B
        |!HPF$ ALIGN C(I,J) WITH A(J+1,I)
        |!HPF$ OUT-OF-CORE: A ()
        |!HPF$ OUT_OF_CORE: B, C, S
        |!HPF$ INDEPENDENT
        |      DO 10 J = 1, N
        |      DO 10 I = 1, N
        |   10 A(I,J) = I - 2*J
        |      DO 20 K = 1, 3
        |   20 B = TRANSPOSE(A) + K
        |      C = B(:, 1:4)
        |      S = 'words'
        |      X = MATMUL(A, C(:, 0))
        |      CALL SCALE(2*N, B(1, 2))
        |      CALL SCALE(N, B)
        |      PRINT *, X, SUM(B), S
        |      END
        |      SUBROUTINE SCALE(N, V)
        |      REAL*8 V(N), W(N)
        |      SAVE
        |!HPF$ OUT-OF-CORE V, W
        |      W = V
        |      V = 2*W
        |      END
        """,
        name="p.f",
        fflags="-std=legacy" * GNU,
    )


LARGE = """
    integer, parameter :: n = 1501, m = 1103
    real(8) :: a(n, m), b(n, m), t(m, n), square(m, m), thin(3, 400000), tall(400000, 3)
    real(8), allocatable :: product(:, :)
    !HPF$ OUT-OF-CORE a, b, t, square, product, thin, tall
    do j = 1, m
      do i = 1, n
        a(i, j) = sin(1d0*i) + cos(3d0*j)
      end do
    end do
    b = 2*a + 1
    a(2:n - 1, :) = a(:n - 2, :) + a(3:, :)
    b = cshift(b, 7, 2)
    where (a > 1) b = a(n:1:-1, :)
    t = transpose(a)
    product = matmul(t, b)
    product = transpose(product)
    square = product
    square = transpose(square)
    thin = reshape(a, shape(thin))
    tall = transpose(thin)
    open (10, status='scratch', form='unformatted')
    write (10) b
    rewind (10)
    read (10) a
    print '(4z17)', sum(a), maxval(t), fingerprint(t), fingerprint(product), fingerprint(square), fingerprint(tall)
    print *, maxloc(b), count(a > 0)
    contains
      integer(8) function fingerprint(x)
        real(8) :: x(:, :)
        fingerprint = 0
        do j = 1, size(x, 2)
          do i = 1, size(x, 1)
            fingerprint = ieor(ishftc(fingerprint, 7), transfer(x(i, j), 0_8))
          end do
        end do
      end function
    end
"""


def test_arrays_and_temporaries_beyond_the_memory_limit_keep_their_bits(project):
    project.build(LARGE, "", fflags="-O2")
    project.sh(f"{FC} -O2 p.f90 -o plain")
    limited = ["sh", "-c", 'ulimit -d 12000; exec "$0"']
    assert project.sh([*limited, "./plain"], status=None).returncode
    result = project.sh([*limited, "./program"], FORTAP_MEMORY="8M")
    assert result.stdout == project.sh(["sh", "-c", "ulimit -s $(ulimit -Hs); ./plain"]).stdout
    assert "FORTAP_MEMORY=lots" in project.sh("./program", 2, FORTAP_MEMORY="lots").stderr


def test_more_than_two_billion_elements(project):
    project.write(
        "p.f90",
        """
        integer(8), parameter :: n = 2_8**31 + 5
        integer(1) :: a(n)
        !HPF$ OUT-OF-CORE a
        a(n) = 7
        print '(i0, 1x, i0)', size(a, kind=8), sum(a(n - 9:))
        end
        """,
    )
    assert project.fortap("run p.f90").stdout == "2147483653 7\n"


@pytest.mark.gfortran
def test_threads_profiles_and_captures_work_on_such_an_array(project):
    same_results(
        project,
        """
        module m
          real :: table(300, 300)
          real, allocatable :: heap(:)
          !HPF$ OUT-OF-CORE table, heap
        contains
          subroutine fill(n)
            real :: own(n)
            !HPF$ OUT-OF-CORE own
            own = n
            if (n > 0) allocate (heap(n))
            heap = own
            !$omp parallel do
            do j = 1, 300
              table(:, j) = j
            end do
            !$omp parallel workshare
            table = table + heap(1)
            !$omp end parallel workshare
          end subroutine
        end module
        use m
        call fill(5)
        print *, sum(table)
        end
        """,
        fflags="-fopenmp",
        options="--memory --routine fill",
    )
    assert project.open().savepoint("fill_out")["table"][0, 2] == 8
    sizes = {a["name"]: a["bytes"] for a in project.json("report capture")["peak"]["arrays"]}
    assert sizes == {"table": 360000, "heap": 20, "own": 20}
    project.fortap("replay capture p.f90")


def test_the_launcher_needs_no_settings_and_follows_modules(project):
    project.write(
        "data.f90", "module ooc_data\nreal, allocatable :: a(:)\n!HPF$ OUT-OF-CORE a ('A')\nend\n"
    )
    project.write(
        "all.f90", "module ooc_all\nuse ooc_data\nreal :: b(3)\n!HPF$ OUT-OF-CORE b\nend\n"
    )
    project.write(
        "make.f90", "subroutine make()\nuse ooc_all\nallocate (a(3))\nb = 2\na = b\nend\n"
    )
    project.write("alone.f90", "subroutine alone()\nend\n")
    project.write(
        "main.f90", "open (9, file='A', status='newpersistent')\ncall make()\nclose (9)\nend\n"
    )
    for name in ("alone", "data", "all", "make", "main"):
        project.fortap(f"fc {FC} -c {name}.f90")
    project.fortap(f"fc {FC} alone.o data.o all.o make.o main.o -o model")
    project.sh("./model")
    assert fortap.open_array(project.path / "A")[:].tolist() == [2, 2, 2]
    assert [a["storage"] for a in project.json("plan .")["out_of_core"]] == ["", "'A'"]


def test_another_project_with_a_module_of_that_name_is_left_alone(project):
    project.write("one/m.f90", "module ooc_shared\nreal a(3)\n!HPF$ OUT-OF-CORE a\nend\n")
    project.write("two/m.f90", "module ooc_shared\nreal a(3)\nend\n")
    project.write("two/s.f90", "subroutine s()\nuse ooc_shared\nclose (9)\nend\n")
    project.write("two/fortap.toml", "ser = true\n")
    for path in ("one/m.f90", "two/m.f90", "two/s.f90"):
        project.sh(["sh", "-c", f"cd {path[:3]} && fortap fc {FC} -c {path[4:]}"])
    assert "fortap" not in project.sh("nm two/s.o").stdout


@pytest.mark.gfortran
def test_a_static_program_is_refused_when_it_starts(project):
    project.write("p.f90", "real a(3)\n!HPF$ OUT-OF-CORE a\na = 1\nprint *, a\nend\n")
    assert "without -static" in project.error("run p.f90 --fflags=-static")


@pytest.mark.parametrize(
    ("declarations", "line", "reason"),
    [
        ("real, pointer :: a(:)\n!HPF$ OUT-OF-CORE a", 2, "it is a POINTER"),
        ("real a(4), b(4)\nequivalence (a, b)\n!HPF$ OUT-OF-CORE a", 3, "EQUIVALENCE"),
        (
            "real, target :: a(4)\nreal, pointer :: p(:) => a\n!HPF$ OUT-OF-CORE a",
            2,
            "no shape until",
        ),
        ("common a(4)\n!HPF$ OUT-OF-CORE a", 2, "COMMON"),
        ("real a(4)\n!HPF$ DYNAMIC a\n!HPF$ OUT-OF-CORE a", 2, "DYNAMIC"),
        (
            "real a(4)\n!HPF$ TEMPLATE, DYNAMIC :: t(4)\n!HPF$ ALIGN a(:) WITH t(:)\n!HPF$ OUT-OF-CORE a",
            2,
            "DYNAMIC",
        ),
        ("real x\n!HPF$ TEMPLATE t(4)\n!HPF$ OUT-OF-CORE t", 3, "t is a template"),
        ("real apple(4)\n!HPF$ OUT-OF-CORE aple", 2, "Nearest: apple"),
        ("real a\n!HPF$ OUT-OF-CORE a", 2, "not an array"),
        ("real a(4)\n!HPF$ OUT-OF-CORE a ('x'", 2, "cannot read this directive"),
        ("real a(4)\na = 1\n!HPF$ OUT-OF-CORE a", 3, "among the executable"),
        ("real a(4), b(size(a))\n!HPF$ OUT-OF-CORE a", 1, "no shape until"),
        (
            "real a(4)\n!HPF$ DISTRIBUTE a(BLOCK, *)\n!HPF$ OUT-OF-CORE a",
            2,
            "does not distribute the 1",
        ),
        ("real a(4)\n!HPF$ DISTRIBUTE a(BLOCK) ONTO q\n!HPF$ OUT-OF-CORE a", 2, "no processors q"),
        ("real a(4)\n!HPF$ DISTRIBUTE a(CYCLIC(nb))\n!HPF$ OUT-OF-CORE a", 2, "nb has no value"),
        (
            "real a(4)\n!HPF$ TEMPLATE t(99)\n!HPF$ ALIGN a(i) WITH t(i*i)\n!HPF$ OUT-OF-CORE a",
            3,
            "stride*i + offset",
        ),
        (
            "type t\nreal, pointer :: p\nend type\ntype(t) a(4)\n!HPF$ OUT-OF-CORE a",
            5,
            "p is an address",
        ),
    ],
)
def test_what_cannot_be_out_of_core_is_refused_with_the_reason(project, declarations, line, reason):
    project.write("p.f90", f"{declarations}\nend\n")
    error = project.error("instrument p.f90 -o out")
    assert error.startswith(f"p.f90:{line}: error: ") and reason in error
    assert not (project.path / "out").exists()


def test_the_example_outgrows_its_memory_and_restarts(project):
    source = ROOT / "examples/heat3d/heat3d.F90"
    project.sh(f"{FC} -O2 -DIN_CORE {source} -o plain")
    project.build(source.read_text(), "", name="heat3d.F90", fflags="-O2")
    limited = ["sh", "-c", 'ulimit -d 16000; exec "$0" 130 "$1"']
    expected = [project.sh(f"./plain 130 {steps}").stdout for steps in (2, 5)]
    assert project.sh([*limited, "./plain", "2"], status=None).returncode
    assert [project.sh([*limited, "./program", steps]).stdout for steps in "23"] == expected
