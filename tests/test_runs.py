"""One process makes one run, and the run before is never taken for one that failed."""

import os
import sys

import pytest
from conftest import FC, Project, series

import fortap
from fortap.store.opening import load_store

# Each routine keeps a count, which starts again when its library is loaded again.
LIBRARY = """
module of_NAME
  integer :: count = 0
contains
  subroutine NAME(x) bind(c)
    count = count + 1
    x = count
  end subroutine
end module
"""
# Its words: +NAME opens a library, -NAME closes it, NAME calls it, ?NAME does so in a child, and
# `kill` kills. With `@`, the addresses of the libraries that are closed get taken.
HOST = r"""
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **words) {
  void *libraries[128], *last = 0;
  for (char *word, path[99]; (word = *++words);) {
    char *name = word + (*word < 'a');
    void **library = &libraries[(int)*name];
    float x = 0;
    sprintf(path, "./lib%s.so", name);
    if (!strcmp(word, "kill")) raise(SIGKILL);
    else if (*word == '@') mmap(last, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    else if (*word == '+') *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    else if (*word == '-') dlclose(*library);
    else if (*word == '?' && fork()) wait(NULL);
    else {
      ((void (*)(float *))(last = dlsym(*library, name)))(&x);
      printf("%g ", x), fflush(stdout);
      if (*word == '?') return 0;
    }
  }
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("libraries"))
    project.write("fortap.toml", 'routine = "*"\ncalls = "all"\n')
    project.write("host.c", HOST)
    for name in ("one", "two"):
        project.write(f"{name}.f90", LIBRARY.replace("NAME", name))
    for name in ("one", "two"):
        project.sh(f"fortap fc {FC} -fPIC -shared {name}.f90 -o lib{name}.so")
    project.sh("cc host.c -o host -ldl")
    project.sh("cc -c host.c")
    # This one has the runtime in itself, and exports it to the libraries.
    libs = project.fortap("config --libs").stdout
    project.sh(f"{FC} host.o -Wl,-u,fortap_plan {libs} -o exporting")
    return project


@pytest.fixture
def host(built, tmp_path):
    def run(words, status=0, program="host", **env):
        result = built.sh(f"./{program} {words}", status, FORTAP_STORE=str(tmp_path), **env)
        return [int(word) for word in result.stdout.split()]

    return run


def results(store):
    return [(p.name[:3], int(p["x"])) for p in store.savepoints if p.name.endswith("_out")]


@pytest.mark.parametrize("program", ["host", "exporting"])
def test_libraries_that_are_loaded_apart_share_a_run(host, tmp_path, program):
    assert host("+one one +two two one -one two", program=program) == [1, 1, 2, 2]
    assert host("+one +two two -one two", program=program) == [1, 2]
    first, second = (fortap.open(tmp_path, run=run) for run in fortap.open(tmp_path).runs)
    assert results(first) == [("one", 1), ("two", 1), ("one", 2), ("two", 2)]
    assert len({point.pair for point in first.savepoints}) == 4
    assert series(first, "two_in", "count") == [0, 1]
    assert results(second) == [("two", 1), ("two", 2)]


def test_a_library_that_is_opened_again_starts_afresh_in_the_same_run(host, tmp_path):
    assert host("+one one one -one @ +one one -one +two two") == [1, 2, 1, 1]
    store = fortap.open(tmp_path)
    assert store.runs == [1]
    assert results(store) == [("one", 1), ("one", 2), ("one", 1), ("two", 1)]
    host("+one one -one +one kill", -9)
    assert "killed" in load_store(str(tmp_path)).problems[0]


def test_a_plan_is_not_used_after_its_library_has_moved(host, tmp_path):
    assert host("+one one -one @ +one one", program="exporting") == [1, 1]
    assert "loaded twice" in load_store(str(tmp_path)).problems[0]


@pytest.mark.parametrize("words", ["+one one ?one", "+one ?one one", "+one one +two ?two"])
def test_a_call_that_only_a_child_makes_leaves_the_run_incomplete(host, tmp_path, words):
    host(words)
    store = load_store(str(tmp_path))
    assert store.runs == [1] and results(store) == [("one", 1)] and "forked" in store.problems[0]


def holds_nothing(path):
    try:
        return not load_store(str(path)).savepoints
    except fortap.FortapError:
        return True


@pytest.mark.parametrize("env", [{}, {"PMI_RANK": "0"}, {"PMI_RANK": "1", "FORTAP_JOB": "j"}])
@pytest.mark.parametrize(
    ("words", "status", "ranks"), [("+one kill", -9, ""), ("+one", 0, ""), ("+one one", 0, "5")]
)
def test_a_library_that_captures_nothing_hides_the_run_before(
    host, tmp_path, env, words, status, ranks
):
    host("+one one", **env)
    host(words, status, FORTAP_RANKS=ranks, **env)
    assert holds_nothing(tmp_path) and results(fortap.open(tmp_path, run=1)) == [("one", 1)]
    host("+two two", **env)
    assert results(fortap.open(tmp_path)) == [("two", 1)]


def test_a_script_may_name_the_store_after_loading_the_library(built, tmp_path):
    script = (
        "import ctypes, os, sys; one = ctypes.CDLL('./libone.so').one\n"
        "os.environ['FORTAP_STORE'] = sys.argv[1]; one(ctypes.byref(ctypes.c_float()))"
    )
    built.sh([sys.executable, "-c", script, tmp_path / "b"], FORTAP_STORE=str(tmp_path / "a"))
    assert results(fortap.open(tmp_path / "b")) == [("one", 1)] and not os.listdir(tmp_path / "a")


def test_a_main_program_in_c_that_fails_at_once(project):
    project.write("fortap.toml", 'routine = "one"\n')
    project.write("one.f90", LIBRARY.replace("NAME", "one"))
    project.write(
        "main.c", "void one(), _Exit(int); int main(int n) { if (n > 1) _Exit(3); one(&n); }"
    )
    project.sh("cc -w -c main.c")
    project.sh(f"fortap fc {FC} main.o one.f90")
    project.sh("./a.out")
    project.sh("./a.out fail", 3)
    store = load_store(str(project.path / "capture"))
    assert store.runs == [1, 2] and "killed" in store.problems[0]


RANKED = """
subroutine f(me)
end
character(9) word
call get_command_argument(1, word)
if (word == 'kill') call kill(getpid(), 9)
if (word == 'stop') stop
read (word, *) me
call f(me)
end
"""


@pytest.mark.gfortran
def test_a_rank_that_comes_from_the_program_may_never_come(project):
    project.write("fortap.toml", 'routine = "f"\nrank-from = "me"\nbackend = "netcdf"\n')
    project.write("p.f90", RANKED)
    project.sh(f"fortap fc {FC} p.f90 -o program")
    capture = project.path / "capture"
    for env in ({}, {"PMI_RANK": "0", "PMI_SIZE": "1"}):
        for word, status in [("kill", -9), ("stop", 0)]:
            project.sh("./program 0", **env)
            assert series(fortap.open(capture / "capture_rank0.nc"), "f_in", "me") == [0]
            project.sh(f"./program {word}", status, **env)
            assert holds_nothing(capture) and not (capture / "capture_rank0.nc").exists()
    for launched, word in [("0", "1"), ("2", "stop"), ("1", "0")]:
        project.sh(f"./program {word}", PMI_RANK=launched, PMI_JOBID="whole")
    assert project.open().ranks == [0, 1]
