PYTHON ?= python3
export PYTHON
export PATH := $(CURDIR)/.venv/bin:$(PATH)
PIP := .venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
WITH_FLANG := FORTAP_TEST_FC=flang .venv/bin/pytest -q -n auto -m "not gfortran"

.PHONY: demo test lint test-flang bench

demo: .venv/fortap-installed
	@scripts/need gfortran
	@rm -rf build/demo
	.venv/bin/fortap run examples/shallow_water --routine advance --calls 1,20-:20 -o build/demo
	.venv/bin/fortap ls build/demo --short
	.venv/bin/fortap show build/demo advance_out courant --call 60
	.venv/bin/python examples/shallow_water/check_port.py build/demo

test:
	@scripts/need venv gfortran flang mpi g++ cmake ninja netcdf boost
	@$(MAKE) --no-print-directory -j2 lint .venv/serialbox/built
	.venv/bin/pytest -q -n auto
	$(WITH_FLANG) tests/test_arguments.py tests/test_compilers.py tests/test_state.py

lint: .venv/test-installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo

test-flang: .venv/test-installed
	@scripts/need flang
	$(WITH_FLANG)

bench: .venv/bench-installed .venv/serialbox-optimised/built
	@scripts/need gfortran netcdf heaptrack valgrind time
	.venv/bin/python benchmarks/run.py $(ARGS)

.venv/fortap-installed: pyproject.toml constraints.txt
	@scripts/need venv
	@echo "Installing fortap into .venv" >&2
	@$(PYTHON) -m venv .venv
	@$(PIP) --editable .
	@.venv/bin/python -m compileall -q src
	@touch $@

.venv/serialbox/built .venv/serialbox-optimised/built: scripts/build-serialbox | .venv/fortap-installed
	@scripts/need gfortran g++ cmake ninja netcdf boost
	@scripts/build-serialbox "$(CURDIR)/$(@D)" $(if $(findstring optimised,$@),-O3,-O0)
	@touch $@

.venv/%-installed: .venv/fortap-installed
	@echo "Installing the $* tools into .venv" >&2
	@$(PIP) --editable ".[$*]"
	@touch $@
