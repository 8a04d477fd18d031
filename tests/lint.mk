# Formatting and static checks.

.PHONY: lint format

C_FILES := $(sort $(shell find engine server tests -name '*.[ch]' -o -path 'engine/*.cc'))
CUDA_FILES := $(wildcard engine/cuda/kernels/*.cu engine/cuda/kernels/*.cuh)
TIDIED := $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES)))
NEED_TOOLKIT := $(BUILD)/tidy/engine/cuda/% $(BUILD)/tidy/tests/gpu/%
TIDIED := $(if $(HAS_CUDA),$(TIDIED),$(filter-out $(NEED_TOOLKIT),$(TIDIED)))

# The default depth is nine times this, which would not leave CI time for the tests.
TIDY_FLAGS := -Xclang -analyzer-config -Xclang max-nodes=25000
$(BUILD)/tidy/engine/cpu/vector/%: TIDY_FLAGS += $(ISA_FLAGS_$(lastword $(ISAS)))
$(NEED_TOOLKIT): TIDY_FLAGS += $(CUDA_FLAGS)
$(BUILD)/tidy/%.ok: %.c .clang-tidy $(filter %.h,$(C_FILES)) | $(SCHEMAS)
	@mkdir -p $(@D) && clang-tidy --quiet $< -- $(SOURCE_FLAGS) $(TIDY_FLAGS) >$@ 2>&1 || \
		{ cat $@; exit 1; }

lint: $(TIDIED) $(VENVS)/tests/ready ## Run clang-format, clang-tidy, ruff and mypy
	@clang-format --dry-run --Werror $(C_FILES) $(CUDA_FILES)
	$(VENVS)/tests/bin/ruff check .
	$(VENVS)/tests/bin/ruff format --check .
	$(VENVS)/tests/bin/mypy

format: $(VENVS)/tests/ready ## Format all C and Python
	@clang-format -i $(C_FILES) $(CUDA_FILES)
	$(VENVS)/tests/bin/ruff format .
