# Each target first installs its missing dependencies.

BUILD ?= build
PYTHON ?= python3
VENV := $(abspath .venv)
# The virtual environment has CMake if the system's is too old.
export PATH := $(VENV)/bin:$(PATH)
# Mesa prints a warning at startup if this is unset.
export XDG_RUNTIME_DIR ?= /tmp

# Warnings are errors on GCC 16 alone, since other compilers have other warnings. This is the same
# for every target, so that they all share one build of the library.
WERROR = $(if $(filter 16 16.%,$(shell $(CXX) -dumpversion)),ON,OFF)
# Makes clang's tools use the standard library of $(CXX), not the system's.
USE_GCC_LIBRARY = --gcc-install-dir=$(dir $(shell $(CXX) -print-libgcc-file-name))

# $(call configure,ON) also builds the tests and the Python binding. The second argument is a suffix
# for the build directory.
configure = cmake -S . -B $(BUILD)$(2) -G Ninja --log-level=NOTICE -DPython_EXECUTABLE=$(VENV)/bin/python \
	-DCMAKE_COMPILE_WARNING_AS_ERROR=$(WERROR) -DTREADLE_TESTS=$(1) -DTREADLE_PYTHON=$(1)

.PHONY: all demo test test-packages test-from-source check-models sanitize fuzz lint format clean compiler tools

all: compiler
	$(call configure,OFF)
	cmake --build $(BUILD)

# make demo DATA=directory EPOCHS=20
demo: compiler
	$(call configure,OFF)
	cmake --build $(BUILD) --target train_mlp
	@data="$(DATA)"; [ -n "$$data" ] || data=$$(tools/setup.sh data "$(BUILD)/fashion-mnist") && \
		$(BUILD)/examples/train_mlp "$$data" $(if $(EPOCHS),--epochs $(EPOCHS))

# Profile::table needs the device's peak performance, which the CUDA emulator is too slow to measure.
EMULATOR_TEST_FILTER := 'CudaView.*:CustomKernel.*:Threads.*:*Failures.*:*DeviceLoss*-*Profile*'

# These set their own limits, or test host code that no device limit affects.
LIMIT_INDEPENDENT := compile_guards compile_guards_effects files nvrtc partition process small_examples train_mlp tuning
MINIMAL_EXCLUSIONS := $(LIMIT_INDEPENDENT:%=--ignore=tests/python/test_%.py) \
	--deselect=tests/python/test_lifetimes.py::test_memory_is_bounded_with_changing_shapes

test: export BUILD := $(BUILD)
test: export TREADLE_BOUNDS_CHECKS = 1
test: export TREADLE_CACHE_DIR = $(abspath $(BUILD))/cache
test: export PYTHONPATH = $(abspath $(BUILD))/python
test: tools
	$(call configure,ON)
	cmake --build $(BUILD)
	$(BUILD)/tests/treadle_tests --gtest_brief=1
	$(VENV)/bin/pytest -q -n auto --dist loadgroup
	TREADLE_LIMITS=minimal $(VENV)/bin/pytest -q -n auto --dist loadgroup $(MINIMAL_EXCLUSIONS)
	tests/cuda/run $(BUILD)/tests/treadle_tests --gtest_brief=1 --gtest_filter='Configurations.TensorCores'
	tests/cuda/run $(BUILD)/tests/treadle_tests --gtest_brief=1 --gtest_filter=$(EMULATOR_TEST_FILTER)
	tests/cuda/run $(VENV)/bin/pytest -q -n auto @tests/cuda/suite.txt

# Runs each tutorial against its installed package, outside the checkout.
test-packages: tools
	$(call configure,ON)
	cmake --build $(BUILD)
	BUILD=$(BUILD) $(VENV)/bin/pytest -qs tests/packages/test_from_build.py

# The same through pip and FetchContent from a git URL, each of which compiles the last commit.
test-from-source: tools
	$(VENV)/bin/pytest -q tests/packages/test_from_source.py

# Compares the pretrained examples with PyTorch, and downloads both models. To skip installing
# PyTorch, set PYTHON to an interpreter that has timm and transformers.
REFERENCE := $(if $(filter file,$(origin PYTHON)),$(BUILD)/pytorch/bin/python,$(PYTHON))
check-models: tools $(filter $(BUILD)/pytorch/%,$(REFERENCE))
	$(call configure,ON)
	cmake --build $(BUILD) --target resnet python_package
	$(REFERENCE) tests/models/pytorch_reference.py $(BUILD)/pytorch_reference
	BUILD=$(BUILD) PYTHONPATH=$(BUILD)/python:examples $(VENV)/bin/pytest -qs tests/models/check_models.py

$(BUILD)/pytorch/bin/python: | compiler
	$(PYTHON) -m venv $(BUILD)/pytorch
	$@ -m pip install --quiet timm transformers || { rm -rf $(BUILD)/pytorch; false; }

# Runs the concurrency tests under ThreadSanitizer, then all tests under AddressSanitizer and UBSan.
configure_sanitized = $(call configure,ON,-$(1)) -DCMAKE_BUILD_TYPE=Sanitized \
	-DCMAKE_COMPILE_WARNING_AS_ERROR=OFF -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=$(2) -fno-sanitize-recover=all"
# Python is not instrumented, and does not free all its memory at exit. Chromium and clang's
# programs, which run the exported plans, do not work with the sanitizer preloaded.
with_asan = ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$(abspath $(BUILD))-asan/python \
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)"
# With intercept_tls_get_addr=1, LeakSanitizer crashes in a process that has loaded the emulator.
test_on_emulator = ASAN_OPTIONS=intercept_tls_get_addr=0 BUILD=$(BUILD)-$(1) \
	tests/cuda/run $(BUILD)-$(1)/tests/treadle_tests --gtest_brief=1 --gtest_filter=$(EMULATOR_TEST_FILTER)
sanitize: export TREADLE_CACHE_DIR = $(abspath $(BUILD))/cache
sanitize: export TSAN_OPTIONS = suppressions=$(abspath tests/sanitizers/threads.supp)
sanitize: export LSAN_OPTIONS = suppressions=$(abspath tests/sanitizers/leaks.supp)
sanitize: tools
	$(call configure_sanitized,tsan,thread)
	cmake --build $(BUILD)-tsan --target treadle_tests emulator_driver emulator_compiler
	$(BUILD)-tsan/tests/treadle_tests --gtest_brief=1 \
		--gtest_filter='Threads.*:*Failures*:*DeviceLoss*:WebGpu.*:*DestroyedDevice*'
	$(call test_on_emulator,tsan)
	$(call configure_sanitized,asan,address -fsanitize=undefined)
	cmake --build $(BUILD)-asan --target treadle_tests _core
	$(with_asan) cmake --build $(BUILD)-asan
	$(BUILD)-asan/tests/treadle_tests --gtest_brief=1
	$(call test_on_emulator,asan)
	$(with_asan) $(VENV)/bin/pytest -q -n auto --dist loadgroup --capture=sys \
		--ignore tests/python/test_exported_runs.py

FUZZ_SECONDS ?= 600
fuzz: tools
	@tools/setup.sh fuzz
	cmake -S tests/fuzz -B $(BUILD)/fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_CXX_FLAGS=$(USE_GCC_LIBRARY)
	cmake --build $(BUILD)/fuzz
	$(VENV)/bin/python tests/fuzz/seeds.py $(BUILD)/fuzz/corpus
	cd $(BUILD)/fuzz && for format in npy npz safetensors shard_index; do \
		./fuzz_$$format corpus/$$format -max_total_time=$(FUZZ_SECONDS) -timeout=10 || exit; done

SOURCES = $(shell git ls-files '*.cpp' '*.h')

# clang-tidy imports cmake/precompiled.h as a cached module, which halves its time.
TIDY_FLAGS = $(USE_GCC_LIBRARY) -Wno-ignored-gch -fmodules -fno-implicit-module-maps \
	-fmodule-map-file=$(abspath cmake/precompiled.modulemap) \
	-fmodules-cache-path=$(abspath $(BUILD))/module-cache -include$(abspath cmake/precompiled.h)

# Requires the build directory of `make test`.
lint: tools
	$(VENV)/bin/python tools/check_layers.py
	$(VENV)/bin/clang-format --dry-run --Werror $(SOURCES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	MYPYPATH=$(BUILD)/python $(VENV)/bin/mypy
	git ls-files '*.cpp' ':!tests/fuzz' | xargs -P "$$(getconf _NPROCESSORS_ONLN)" -n 4 \
		$(VENV)/bin/clang-tidy --quiet -p $(BUILD) $(addprefix --extra-arg=,$(TIDY_FLAGS))

format: tools
	$(VENV)/bin/clang-format -i $(SOURCES)
	$(VENV)/bin/ruff format

clean:
	rm -rf $(BUILD) $(VENV)

compiler:
	@tools/setup.sh build
	@test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	@cmake -P cmake/check_version.cmake >/dev/null 2>&1 || { \
		echo "Installing CMake into $(VENV)" && $(VENV)/bin/pip install --quiet 'cmake>=4.4'; }

tools: compiler
	@tools/setup.sh test
	@cmp -s requirements-dev.txt $(VENV)/installed.txt || { \
		echo "Installing the Python tools into $(VENV)" && \
		$(VENV)/bin/pip install --quiet -r requirements-dev.txt && \
		cp requirements-dev.txt $(VENV)/installed.txt; }
