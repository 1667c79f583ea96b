"""Data on a device is captured from there or refused, and asking never disturbs the program."""

import subprocess

import pytest
from conftest import series

pytestmark = pytest.mark.gfortran

# Two OpenMP devices, with memory of their own. `put` maps elements, and `add` stands for a kernel.
OPENMP = """
#include <string.h>
static struct { char *host; size_t bytes; int device; float memory[9]; } maps[9];
static int count;
void put_(float *host, int *n, int *device) {
  maps[count].host = (char *)host, maps[count].bytes = 4 * *n, maps[count].device = *device;
  memcpy(maps[count++].memory, host, 4 * *n);
}
void *omp_get_mapped_ptr(char *at, int device) {
  for (int i = 0; i < count; i++)
    if (maps[i].device == device && (size_t)(at - maps[i].host) < maps[i].bytes)
      return (char *)maps[i].memory + (at - maps[i].host);
  return 0;
}
void add_(char *at, int *device) { *(float *)omp_get_mapped_ptr(at, *device) += 10; }
static char *later;
void add_later_(char *at) { later = at; }
void GOMP_taskwait(void) { if (later) add_(later, &(int){0}); later = 0; }
int omp_target_is_present(char *at, int device) { return !!omp_get_mapped_ptr(at, device); }
int omp_get_num_devices(void) { return 2; }
int omp_get_initial_device(void) { return 2; }
int omp_target_memcpy(void *to, void *from, size_t n, size_t a, size_t b, int host, int device) {
  memcpy(to, from, n);
  return host != 2;
}
"""
MAPPED = """
subroutine f(second, unmapped, middle, alike, unlike, on_host, on_both, late)
  real, dimension(3) :: second, unmapped, middle, alike, unlike, on_host, on_both, late
  call add(second, 1); call add(middle(2), 0); call add(unlike, 1); call add(on_both, 0)
  call add(alike, 0); call add(alike, 1); call add_later(late)
  unmapped = 2; on_host = 2; on_both = 2
end
real :: x(3, 8) = 1
call put(x(1, 1), 3, 1); call put(x(2, 3), 1, 0)
do k = 4, 8
  call put(x(1, k), 3, 0)
  if (k <= 5) call put(x(1, k), 3, 1)
end do
call f(x(:, 1), x(:, 2), x(:, 3), x(:, 4), x(:, 5), x(:, 6), x(:, 7), x(:, 8))
print '(24f4.0)', x
end
"""


def test_each_result_is_taken_from_where_the_call_put_it(project):
    project.write("p.f90", MAPPED)
    project.write("device.c", OPENMP)
    result = project.fortap("run p.f90 device.c --routine f")
    after = project.open().savepoint("f_out")
    assert {name: after[name].tolist() for name in after} == {
        **{key: [11, 1, 1] for key in ["second", "alike", "late"]},
        **{key: [2, 2, 2] for key in ["unmapped", "on_host"]},
    }
    assert "a part" in after.missing["middle"] and "several devices" in after.missing["unlike"]
    assert "on the host and on the device" in after.missing["on_both"]
    assert result.stdout.split() == [f"{n}." for n in (1, 2, 1, 1, 1, 2, 2, 1) for _ in range(3)]


# A device for the real libgomp, which loads it as a plugin. It holds data, but runs no code.
PLUGIN = """
#include <stdlib.h>
#include <string.h>
#define F(name) GOMP_OFFLOAD_##name
#define YES(name) long F(name)() { return 1; }
#define COPY(name) \\
  int F(name)(int n, void *to, void *from, size_t bytes) { return memcpy(to, from, bytes), 1; }
const char *F(get_name)(void) { return "nvptx"; }
int F(get_caps)(void) { return 2 | 8 | 4; }
int F(get_type)(void) { return 5; }
void *F(alloc)(int n, size_t bytes) { return malloc(bytes); }
COPY(dev2host) COPY(host2dev) COPY(dev2dev)
"""
SUCCEEDING = """
    version get_num_devices init_device fini_device load_image unload_image free run openacc_exec
    openacc_create_thread_data openacc_destroy_thread_data openacc_get_property
    openacc_async_construct openacc_async_destruct openacc_async_test openacc_async_synchronize
    openacc_async_serialize openacc_async_queue_callback openacc_async_exec openacc_async_dev2host
    openacc_async_host2dev openacc_cuda_get_current_device openacc_cuda_get_current_context
    openacc_cuda_get_stream openacc_cuda_set_stream
"""
STAGES = """
subroutine f(x)
  real x(2)
end
use openacc
real :: x(2) = 1
call f(x)
do k = 2, 3
  call acc_init(acc_device_default)
  x = k
  !$acc enter data copyin(x)
  x = 0
  !$omp parallel num_threads(2)
  call f(x)
  !$omp end parallel
  !$acc exit data delete(x)
  call acc_shutdown(acc_get_device_type())
  call f(x)
end do
print *, 'done'
end
"""
OFFLOADED = """
subroutine f(x, y)
  real x(2), y(2)
end
real :: x(2) = 1, y(2) = 2
call f(x, y)
!$omp target enter data map(to: x)
call f(x, y)
end
"""
GCC = subprocess.run(["gfortran", "-dumpversion"], capture_output=True, text=True).stdout.strip()


@pytest.fixture
def with_device(project):
    if GCC != "12":
        pytest.skip("libgomp's interface to its plugins changes with each version")
    project.write("plugin.c", PLUGIN + "".join(f"YES({name})\n" for name in SUCCEEDING.split()))
    project.sh("cc -shared -fPIC plugin.c -o libgomp-plugin-nvptx.so.1")
    return {"LD_LIBRARY_PATH": str(project.path)}


def test_openacc_may_start_and_stop_between_calls_from_any_thread(project, with_device):
    project.build(STAGES, "--routine f --calls all", fflags="-fopenacc -fopenmp")
    for env, seen in [({}, [1, 0, 0, 0, 0, 0, 0]), (with_device, [1, 2, 2, 0, 3, 3, 0])]:
        assert "done" in project.sh("./program", **env).stdout
        assert series(project.open(), "f_in", "x") == [[value] * 2 for value in seen]


def test_an_openmp_library_that_cannot_give_the_address_is_refused(project, with_device):
    project.build(OFFLOADED, "--routine f --calls all", fflags="-fopenmp")
    project.sh("./program")
    assert series(project.open(), "f_out", "x") == [[1, 1]] * 2
    project.sh("./program", **with_device)
    before, mapped = project.open().select("f_out")
    assert list(before) == ["x", "y"] and list(mapped) == ["y"]
    assert "on an OpenMP device" in mapped.missing["x"]
