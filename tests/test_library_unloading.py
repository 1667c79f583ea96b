"""A program goes on as it would have, after it unloads an instrumented library."""

from conftest import FC


def test_memory_can_be_taken_after_the_runtime_is_gone(project):
    project.write("s.f90", "subroutine s(x) bind(c)\nx = 2\nend\n")
    project.write("fortap.toml", 'routine = "s"\n')
    project.write(
        "host.c",
        """
        #include <dlfcn.h>
        #include <stdlib.h>
        int main(void) {
          float x;
          void *library = dlopen("./libs.so", RTLD_NOW);
          ((void (*)(float *))dlsym(library, "s"))(&x);
          dlclose(library);
          free(malloc(100));
          return x != 2;
        }
        """,
    )
    project.sh(f"fortap fc {FC} -fPIC -shared s.f90 -o libs.so")
    project.sh("cc -O0 -fno-builtin host.c -ldl -o host")
    project.sh("./host")
    assert project.open().savepoint("s_out")["x"] == 2
