# The engine's tests on CPUs that this machine is not, under qemu-user.

.PHONY: test-aarch64 test-no-avx emulated

# It would have OpenBLAS take the emulated CPU for this machine's.
test-no-avx test-aarch64: export QEMU_UNSET_ENV := OPENBLAS_CORETYPE

# Folders or files of tests/integration.
EMULATED_TESTS ?= engine

# All but those of the GPU's kernels, which are C++.
EMULATED_UNIT_TESTS ?= $(filter-out $(BUILD)/unit/test_kernels_%,$(UNIT_TESTS))

# Runs the tests of BUILD under EMULATOR. pytest starts the program through a script.
emulated: $(BUILD)/inferd $(BUILD)/libinferd-fake.so $(EMULATED_UNIT_TESTS:%=%.emulated) \
		$(VENVS)/tests/ready
	@printf '#!/bin/sh\nexec %s %s "$$@"\n' '$(EMULATOR)' $(abspath $<) >$<-emulated
	@chmod +x $<-emulated
	INFERD=$(abspath $<)-emulated PATIENCE_S=1200 $(VENVS)/tests/bin/python -m pytest -q \
		-n $(TEST_JOBS) --dist loadfile $(EMULATED_TESTS:%=tests/integration/%) $(ARGS)

# They are slow here, so they run side by side, and one that has passed only after a change.
$(BUILD)/unit/%.emulated: $(BUILD)/unit/%
	@echo "  RUN  $<"
	@$(EMULATOR) $< >$@ 2>&1 || { cat $@; exit 1; }

# The machine code is that which `make test` judges, so this looks only for a stray instruction.
test-no-avx: MORE_PACKAGES := qemu-user
test-no-avx: deps ## Run the engine's tests on an emulated x86-64 that has no AVX
	@$(MAKE) emulated EMULATOR='qemu-x86_64 -cpu Nehalem' \
		EMULATED_TESTS='engine/test_onnx_suite.py engine/test_quantized_models.py'

ARM := aarch64-linux-gnu
ARM_ROOT := $(abspath $(BUILD))/aarch64-root
ARM_LIB := $(ARM_ROOT)/usr/lib/$(ARM)
ARM_CC ?= $(ARM)-gcc

$(ARM_ROOT)/ready: tests/emulated/sysroot.sh
	$< $(@D) arm64 $(filter lib%-dev zlib%-dev,$(PACKAGES))
	touch $@

# The root's headers go first: those of the cross compiler may be from another release of libc.
test-aarch64: MORE_PACKAGES := qemu-user gcc-$(ARM) g++-$(ARM) libc6-dev-arm64-cross
test-aarch64: deps $(ARM_ROOT)/ready ## Cross-compile for aarch64, and run the engine's tests under qemu
	@PKG_CONFIG_SYSROOT_DIR=$(ARM_ROOT) PKG_CONFIG_LIBDIR=$(ARM_LIB)/pkgconfig \
	$(MAKE) emulated BUILD=$(BUILD)/aarch64 CC='$(ARM_CC)' AR=$(ARM)-ar OBJCOPY=$(ARM)-objcopy \
		CPPFLAGS='$(addprefix -isystem $(ARM_ROOT)/usr/include/,. $(ARM) $(ARM)/openblas-pthread)' \
		LDFLAGS='--sysroot=$(ARM_ROOT) -L$(ARM_LIB) -Wl,-rpath-link=$(ARM_LIB):$(ARM_ROOT)/lib/$(ARM)' \
		EMULATOR='qemu-aarch64 -cpu neoverse-n1 -L $(ARM_ROOT) -E LD_LIBRARY_PATH=$(ARM_LIB)/openblas-pthread'
