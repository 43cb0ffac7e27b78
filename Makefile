PREFIX ?= $(HOME)/.local/foothill
FUZZ_SECONDS ?= 600
# A regular expression that selects benchmark cases.
CASES ?=
# A new compiler's warnings should stop CI, but not a user's build.
WERROR ?= OFF

.PHONY: demo install wheel test test-native test-python test-install test-sanitized test-emulated test-avx512 \
	test-newest test-oldest test-server test-large test-full fuzz lint format bench bench-sweep bench-peers bench-python bench-models \
	bench-served arm-tiles docs support-matrix clean release built-release sanitized aarch64 built-wheel installed-wheel
# The builds are parallel inside.
.NOTPARALLEL:

LIBRARY_PACKAGES := g++ cmake ninja-build libhwy-dev libfmt-dev
DEVELOP_PACKAGES := $(LIBRARY_PACKAGES) libgtest-dev nlohmann-json3-dev pkg-config ccache
CLANG_PACKAGES := clang libclang-rt-dev libomp-dev
ARM_PACKAGES := g++-aarch64-linux-gnu googletest qemu-user
PYTHON_PACKAGES := python3-venv python3-dev
NEED := scripts/install-packages

# So that the wheel reuses what the release build compiled.
USE_CCACHE = -DCMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache)
export CCACHE_DEPEND = 1
export CCACHE_BASEDIR = $(CURDIR)
export CCACHE_SLOPPINESS = pch_defines,time_macros
# $(call configure,folder,options)
configure = cmake -S . -B build/$(1) -G Ninja --log-level=WARNING -DFOOTHILL_WERROR=$(WERROR) $(2) \
	$(USE_CCACHE)
build = cmake --build build/$(1) --parallel $(shell nproc) $(if $(2),--target $(2))

release:
	@$(NEED) $(DEVELOP_PACKAGES)
	@$(call configure,release,-DFOOTHILL_DEVELOP=ON)

built-release: release
	@$(call build,release)

demo: release
	@$(call build,release,foothill_demo)
	build/release/examples/foothill_demo

install: release
	@$(call build,release,foothill)
	cmake --install build/release --prefix "$(PREFIX)" >/dev/null
	@echo "Installed. To use it: source $(PREFIX)/set_env.sh"

TOOLS := build/venv/bin
# Without cached bytecode, each import of torch takes several times as long.
unexport PYTHONDONTWRITEBYTECODE

build/venv/ready: scripts/requirements.txt
	@$(NEED) $(PYTHON_PACKAGES)
	python3 -m venv build/venv
	$(TOOLS)/pip install --quiet --no-compile -r $<
	@touch $@

built-wheel: build/venv/ready
	@$(NEED) $(DEVELOP_PACKAGES)
	@rm -f build/foothill-*.whl
	CC=cc CXX=c++ CMAKE_ARGS="-DFOOTHILL_WERROR=$(WERROR) $(USE_CCACHE)" $(TOOLS)/pip wheel --quiet \
		--no-deps --no-build-isolation -Cbuild-dir=build/wheel --wheel-dir build .

INSTALL_WHEEL := pip install --quiet --no-deps --force-reinstall
installed-wheel: built-wheel
	$(TOOLS)/$(INSTALL_WHEEL) build/foothill-*.whl

# For other machines. libgomp stays outside, so that torch and Foothill share one thread pool.
wheel: built-wheel
	@rm -f dist/foothill-*.whl
	PATH="$(CURDIR)/$(TOOLS):$$PATH" auditwheel repair --exclude libgomp.so.1 --wheel-dir dist \
		build/foothill-*.whl

test: test-native test-python

PYTEST_MARKS := not slow
test-python: installed-wheel
	$(TOOLS)/pytest --quiet -m '$(PYTEST_MARKS)' --numprocesses 2 --dist loadfile

test-install: built-release wheel
	ctest --test-dir build/release --output-on-failure --parallel $(shell nproc) -L install
	$(TOOLS)/$(INSTALL_WHEEL) dist/foothill-*.whl
	$(TOOLS)/pytest --quiet -m '$(PYTEST_MARKS)' tests/python/test_package.py

test-full:
	$(MAKE) test test-install test-sanitized test-emulated test-avx512 test-newest test-oldest \
		test-server test-large fuzz NATIVE_PERCENT=100 PERCENT=100 ARM_UNOPTIMIZED= PYTEST_MARKS= \
		SANITIZED_TIERS= FOOTHILL_FUZZ_ROUNDS=4000 FOOTHILL_OPINFO_COUNT=9999

# The share of each property test's seeds that each tier of the host takes, and the slow runs.
NATIVE_PERCENT = 25
PERCENT = 5
SLOW := --gtest_brief=1 --gtest_filter=-NativeMemory.*:Ggml.*

# Threads that spin would take the cores from the tests beside them.
test-native test-python test-install: export OMP_WAIT_POLICY = passive
test-native: built-release
	FOOTHILL_TEST_PERCENT=$(NATIVE_PERCENT) ctest --test-dir build/release --output-on-failure \
		--parallel $(shell nproc) -LE install

# Also the build with clang. The plainest vector tier and the host's best; `make test-full` takes all.
SANITIZED_TIERS = $(if $(filter x86_64,$(shell uname -m)),avx2,neon);$$(build/release/tests/print_best_tier)
sanitized: built-release
	@$(NEED) $(DEVELOP_PACKAGES) $(CLANG_PACKAGES)
	@$(call configure,sanitized,-DFOOTHILL_DEVELOP=ON -DCMAKE_C_COMPILER=clang \
		-DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-O1 -gline-tables-only" \
		-DFOOTHILL_SANITIZE="address;undefined" -DFOOTHILL_FUZZ=ON -DFOOTHILL_TIERS="$(SANITIZED_TIERS)")
	@$(call build,sanitized,foothill_fuzz foothill_tests)

# The packer's warnings on standard error would bury the fuzzer's own report.
FUZZ := build/sanitized/tests/foothill_fuzz -max_len=256 -len_control=0 -close_fd_mask=2 \
	-timeout=30 -artifact_prefix=build/

test-sanitized: sanitized
	FOOTHILL_TEST_PERCENT=$(PERCENT) build/sanitized/tests/foothill_tests $(SLOW)
	$(FUZZ) -seed=1 -runs=3000 -verbosity=0 -print_funcs=0 -print_final_stats=1

fuzz: sanitized
	@mkdir -p build/corpus
	$(FUZZ) -max_total_time=$(FUZZ_SECONDS) build/corpus

# These take longer to optimize than their share of a short run would save.
ARM_UNOPTIMIZED = core;portable
aarch64:
	@$(NEED) $(DEVELOP_PACKAGES) $(ARM_PACKAGES)
	@$(call configure,aarch64,-DFOOTHILL_DEVELOP=ON --toolchain cmake/aarch64.cmake \
		-DFOOTHILL_UNOPTIMIZED="$(ARM_UNOPTIMIZED)")
	@$(call build,aarch64,foothill_tests)

arm-tiles: aarch64
	@$(NEED) llvm
	python3 scripts/arm_tiles.py build/aarch64/src/CMakeFiles

# Older CPUs only need to show that dispatch is safe, so they take one seed of the properties.
ARM := qemu-aarch64 -L /usr/aarch64-linux-gnu
DISPATCH := --gtest_brief=1 --gtest_filter='Tiers.*:KnownAnswers*:*Matches*:*Exact/*:*EveryLayout*:Cast*:Layer*'
test-emulated: export FOOTHILL_TEST_PERCENT = 1
test-emulated: aarch64 built-release
	FOOTHILL_TEST_BEST_TIER=neon_dot FOOTHILL_TEST_PERCENT=$(PERCENT) $(ARM) -cpu neoverse-n1 \
		build/aarch64/tests/foothill_tests $(SLOW):*/portable
	FOOTHILL_TEST_BEST_TIER=neon $(ARM) -cpu cortex-a53 build/aarch64/tests/foothill_tests $(DISPATCH)
ifeq ($(shell uname -m),x86_64)
	FOOTHILL_TEST_BEST_TIER=avx2 qemu-x86_64 -cpu max,-avx512f,-avx-vnni \
		build/release/tests/foothill_tests $(DISPATCH)
	FOOTHILL_TEST_BEST_TIER=portable qemu-x86_64 -cpu qemu64 build/release/tests/foothill_tests $(DISPATCH)
endif

# Each tier that qemu lacks, on a processor whose best it is; avx512_bf16 shares that of amx.
# test-native covers those of the host.
BOCHS_CPUS := corei7_skylake_x:avx512_core corei7_icelake_u:avx512_vnni arrow_lake:avx_vnni \
	sapphire_rapids:amx
test-avx512: release
	@$(call build,release,foothill_tests)
	set -e; for pair in $(BOCHS_CPUS); do \
		AVX512_CPU=$${pair%:*} FOOTHILL_TEST_BEST_TIER=$${pair#*:} FOOTHILL_TEST_PERCENT=$(PERCENT) \
		CARRY=$(CURDIR)/tests/data scripts/run-on-avx512 build/release/tests/foothill_tests \
			--gtest_brief=1 --gtest_filter="Tiers.*:*/$${pair#*:}:*/avx512_bf16"; \
	done

# $(call conda,folder,packages)
conda = command -v micromamba >/dev/null || { echo "This needs micromamba on the PATH" >&2; exit 1; }; \
	micromamba create --quiet --yes --prefix $(1) --channel conda-forge $(2)

# Today's compiler, Highway and {fmt}, beside Debian's.
NEWEST := $(CURDIR)/build/conda
build/conda/ready:
	$(call conda,$(NEWEST),gcc gxx libhwy fmt gtest nlohmann_json)
	@touch $@

test-newest: build/conda/ready
	@$(NEED) $(DEVELOP_PACKAGES)
	@$(call configure,newest,-DFOOTHILL_DEVELOP=ON -DCMAKE_PREFIX_PATH=$(NEWEST) \
		-DCMAKE_C_COMPILER=$(NEWEST)/bin/gcc -DCMAKE_CXX_COMPILER=$(NEWEST)/bin/g++)
	@$(call build,newest,foothill_tests)
	ctest --test-dir build/newest --output-on-failure -R 'suite|tiers|fetched'

# Ubuntu 22.04's tools, and the oldest of each package that Foothill accepts.
OLDEST := $(CURDIR)/build/oldest
build/oldest/ready: scripts/requirements-oldest.txt
	$(call conda,$(OLDEST),python=3.10 pip gcc=11 gxx=11 cmake=3.22 ninja libhwy fmt=9)
	$(OLDEST)/bin/pip install --quiet --no-compile -r $<
	@touch $@

OLDEST_TESTS := torch_* device install registry attention rotary_and_cache numpy_operators \
	layers nn architectures faithful calibration cli transformers
test-oldest: export PATH := $(OLDEST)/bin:$(PATH)
test-oldest: build/oldest/ready
	CC=gcc CXX=g++ CMAKE_PREFIX_PATH=$(OLDEST) $(INSTALL_WHEEL) -Cbuild-dir=build/oldest-wheel .
	CXX=g++ pytest --quiet -m 'not slow' $(OLDEST_TESTS:%=tests/python/test_%.py)

# The real vLLM and vllm-ascend, in an environment for each release. SCENARIOS is pytest's -k.
RELEASES := 0.23.0 0.35.0rc1
SCENARIOS :=
test-server: export VLLM_HOST_IP = 127.0.0.1
test-server: export VLLM_NO_USAGE_STATS = 1
test-server: export GLOO_SOCKET_IFNAME = lo
test-server: export OMP_WAIT_POLICY = passive
test-server: $(RELEASES:%=server-%)
	printf '%s\n' $(RELEASES) | xargs -P 2 -I {} \
		env build/server-{}/bin/pytest --quiet -p no:cacheprovider -k '$(SCENARIOS)' tests/server

server-%: built-wheel
	python3 -m venv build/$@
	build/$@/bin/pip install --quiet pytest build/foothill-*.whl
	build/$@/bin/$(INSTALL_WHEEL) build/foothill-*.whl
	build/$@/bin/foothill setup vllm-ascend --version $* 2>build/$@.log || { tail build/$@.log; exit 1; }

test-large: release
	@$(call build,release,foothill_tests)
	build/release/tests/foothill_tests --gtest_also_run_disabled_tests --gtest_filter='*Large.*'

C_FILES = $(shell find bench examples include python src tests -name '*.[ch]' -o -name '*.cc' -o -name '*.hpp')

lint: build/venv/ready
	@$(NEED) $(DEVELOP_PACKAGES) $(CLANG_PACKAGES) clang-format clang-tidy g++-aarch64-linux-gnu
	@echo clang-format; clang-format --dry-run --Werror $(C_FILES)
	$(TOOLS)/ruff check
	$(TOOLS)/ruff format --check
	@$(call configure,lint,-DFOOTHILL_DEVELOP=ON -DFOOTHILL_FUZZ=ON -DCMAKE_C_COMPILER=clang \
		-DCMAKE_CXX_COMPILER=clang++ -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DFOOTHILL_UNITY=OFF \
		-DFOOTHILL_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/$(TOOLS)/python \
		$(if $(wildcard build/peers/ready),-DFOOTHILL_PEERS=$(CURDIR)/build/peers))
	$(TOOLS)/mypy & $(TOOLS)/python scripts/tidy.py build/lint; tidy=$$?; wait $$! && exit $$tidy

format: build/venv/ready
	@clang-format -i $(C_FILES)
	$(TOOLS)/ruff format

bench bench-sweep: release
	@$(call build,release,foothill_bench)
	build/release/bench/foothill_bench $(if $(filter bench-sweep,$@),--sweep) '$(CASES)'

build/peers/engines-ready: bench/peers/build-engines
	@$(NEED) $(LIBRARY_PACKAGES) $(PYTHON_PACKAGES)
	$< build/peers
	@touch $@

build/peers/ready: bench/peers/install bench/peers/requirements.txt build/peers/engines-ready
	bench/peers/install build/peers
	@touch $@

bench-peers: release build/peers/ready
	@$(call configure,release,-DFOOTHILL_PEERS=$(CURDIR)/build/peers)
	@$(call build,release,foothill_peers)
	@bench/peers/run build/peers build/release/bench/peers/libfoothill_peers.so \
		--cases '$(CASES)' --plot build/peers.png

bench-served: release build/peers/engines-ready server-0.23.0
	@$(call configure,release,-DFOOTHILL_PEERS=$(CURDIR)/build/peers)
	@$(call build,release,serve_llama serve_ik_llama)
	@PYTHONPATH=bench/peers build/server-0.23.0/bin/python bench/served/cases.py build/peers \
		build/release/bench/served build/served --cases '$(CASES)'

# Huge pages, and no page faults for torch's temporaries.
BEST_FOR_TORCH := glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000

bench-python: release installed-wheel
	@$(call build,release,foothill_cases)
	PYTHONPATH=bench/peers $(TOOLS)/python bench/python/device.py
	GLIBC_TUNABLES=$(BEST_FOR_TORCH) PYTHONPATH=bench/peers $(TOOLS)/python bench/python/every_operator.py
	GLIBC_TUNABLES=$(BEST_FOR_TORCH) PYTHONPATH=bench/peers \
		$(TOOLS)/python bench/python/calls.py build/release/bench/peers/libfoothill_cases.so \
		--cases '$(CASES)'

bench-models: installed-wheel
	$(TOOLS)/python -c 'from pydoc_data.topics import topics; print(*topics.values())' >build/manual.txt
	$(TOOLS)/foothill eval HuggingFaceTB/SmolLM2-135M-Instruct --text build/manual.txt \
		--scheme w8a8_dynamic w4a16 w4a4_mxfp4_dualscale --plot build/layer-errors.png --force
	$(TOOLS)/python bench/python/calibration.py
	$(TOOLS)/python bench/python/memory.py
	$(TOOLS)/python bench/python/larger_than_memory.py
	$(TOOLS)/python bench/python/many_tensors.py
	GLIBC_TUNABLES=$(BEST_FOR_TORCH) $(TOOLS)/python bench/python/emulated.py
	GLIBC_TUNABLES=$(BEST_FOR_TORCH) $(TOOLS)/python bench/python/schemes.py

# Rewrites the pages that follow from tables in the code.
docs: support-matrix installed-wheel
	$(TOOLS)/python scripts/offered.py >docs/offered.md
	$(TOOLS)/python scripts/python_rules.py >>docs/chips.md

support-matrix: release
	@$(call build,release,print_support_matrix)
	sed -i '/^## Support matrix$$/q' docs/chips.md
	{ echo; build/release/tests/print_support_matrix | sed '$$d'; } >>docs/chips.md

clean:
	rm -rf build dist
