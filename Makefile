# `make help` lists the targets.

VERSION := 0.1.0
BUILD   ?= build
VENVS   ?= build/venv
CFLAGS  ?= -O2 -g

MAKEFLAGS += --no-builtin-rules --no-print-directory
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: operators check-operators bench-load fuzz test-clients
.PHONY: all help deps run test unit integration lint format models from-tensorflow test-models bench clean

all: $(BUILD)/inferd ## Build build/inferd

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

clean: ## Remove build/
	rm -rf $(BUILD)

# ---- Set-up -------------------------------------------------------------------------------------

PACKAGES := gcc libc6-dev pkg-config protobuf-c-compiler libprotobuf-c-dev libmicrohttpd-dev \
	libjansson-dev libpng-dev libjpeg-dev libwebp-dev libexif-dev zlib1g-dev libhwloc-dev \
	libopenblas-dev libcmocka-dev python3-venv curl openssl openssl
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

deps: ## Install the Debian or Ubuntu packages that are missing
	@command -v dpkg-query >/dev/null || { echo "No apt here; needed are: $(PACKAGES)"; exit 0; }; \
	missing=$$(for p in $(PACKAGES) $(MORE_PACKAGES); do \
		dpkg-query -Wf '$${db:Status-Status}' $$p 2>/dev/null | grep -q ^installed || echo $$p; done); \
	[ -z "$$missing" ] || { echo Installing: $$missing; $(SUDO) apt-get update -qq && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends $$missing; }

# One virtual environment per requirements.txt: that of tests/ has no PyTorch.
$(VENVS)/%/ready: %/requirements.txt | deps
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $<
	touch $@

# ---- Build --------------------------------------------------------------------------------------

ENGINE_LIBRARIES := libprotobuf-c hwloc
SERVER_LIBRARIES := libmicrohttpd jansson libpng libjpeg libwebp libwebpdemux libexif zlib
pkg = $(shell pkg-config $1 $2 2>/dev/null)

WARNINGS := -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 \
	-Wno-missing-field-initializers $(if $(WERROR),-Werror)
SOURCE_FLAGS := -std=c11 -D_GNU_SOURCE -DINFERD_VERSION='"$(VERSION)"' -I. -isystem $(BUILD)/gen \
	$(patsubst -I%,-isystem %,$(call pkg,--cflags,$(ENGINE_LIBRARIES) $(SERVER_LIBRARIES)))
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
COMPILE = $(CC) $(SOURCE_FLAGS) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(SANITIZER) -pthread -MMD -MP
LINK = $(CC) $(CFLAGS) $(SANITIZER) $(LDFLAGS) -pthread -Wl,--as-needed
LIBS := $(call pkg,--libs,$(SERVER_LIBRARIES) $(ENGINE_LIBRARIES)) -lm -ldl

# Each file of engine/cpu/vector is compiled once per instruction set.
ISAS := generic $(if $(findstring x86_64,$(shell $(CC) -dumpmachine 2>/dev/null)),avx2 avx512)
ISA_FLAGS_generic := -DSIMD_GENERIC
ISA_FLAGS_avx2    := -DSIMD_AVX2 -mavx2 -mfma
ISA_FLAGS_avx512  := -DSIMD_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma

sources = $(sort $(shell find $1 -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%$2.o,$1)
VECTOR_SOURCES := $(call sources,engine/cpu/vector)
ENGINE_SOURCES := $(filter-out $(VECTOR_SOURCES),$(call sources,engine))
SERVER_SOURCES := $(filter-out server/main.c,$(call sources,server))
SCHEMA := $(BUILD)/gen/onnx.pb-c
ENGINE_OBJECTS := $(call objects,$(ENGINE_SOURCES)) $(SCHEMA).o \
	$(foreach isa,$(ISAS),$(call objects,$(VECTOR_SOURCES),.$(isa)))

$(BUILD)/inferd: $(call objects,server/main.c) $(BUILD)/libserver.a $(BUILD)/libengine.a
	@echo "  LINK $@"
	@$(LINK) -o $@ $^ $(LIBS)

$(BUILD)/libengine.a: $(ENGINE_OBJECTS)
$(BUILD)/libserver.a: $(call objects,$(SERVER_SOURCES))
$(BUILD)/%.a:
	@rm -f $@ && $(AR) qcsT $@ $^

$(BUILD)/obj/%.o: %.c | $(SCHEMA).c
	@echo "  CC   $<"
	@mkdir -p $(@D) && $(COMPILE) -c -o $@ $<

define vector_rule
$(BUILD)/obj/%.$1.o: %.c
	@echo "  CC   $$< ($1)"
	@mkdir -p $$(@D) && $$(COMPILE) $(ISA_FLAGS_$1) $(VECTOR_FLAGS) -c -o $$@ $$<
endef
$(foreach isa,$(ISAS),$(eval $(call vector_rule,$(isa))))

# These loops run wherever there is no tuned kernel, and -O2 does not vectorize them.
$(call objects,$(addprefix engine/ops/,unary.c walk.c wide.c)): CFLAGS += -O3

$(SCHEMA).c: engine/onnx/onnx.proto
	@pkg-config --print-errors --exists $(ENGINE_LIBRARIES) $(SERVER_LIBRARIES) || \
		{ echo "A library is missing: run 'make deps'."; exit 1; }
	@mkdir -p $(@D) && protoc-c --proto_path=$(<D) --c_out=$(@D) $<

$(SCHEMA).o: $(SCHEMA).c
	@$(COMPILE) -w -c -o $@ $<

$(call objects,$(call sources,engine/onnx)): $(SCHEMA).c
$(call objects,server/api/openapi.c): server/api/openapi.json

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

run: deps ## Install what is missing, build, and serve models/
	@$(MAKE) all
	$(BUILD)/inferd serve models

# ---- Tests --------------------------------------------------------------------------------------

UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/test_*.c))
PYTEST = INFERD=$(abspath $(BUILD))/inferd $(VENVS)/$1/bin/python -m pytest -q

$(BUILD)/libsupport.a: $(call objects,$(call sources,tests/unit/support))
$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(addprefix $(BUILD)/lib,support.a server.a engine.a)
	@mkdir -p $(@D) && $(LINK) -o $@ $^ $(LIBS) -lcmocka $(WRAPPED:%=-Wl,--wrap=%)

$(BUILD)/unit/test_allocations: WRAPPED := malloc calloc realloc aligned_alloc posix_memalign mmap

test: deps ## Install what is missing, then run the unit and integration tests
	@$(MAKE) all $(UNIT_TESTS) $(VENVS)/tests/ready
	@$(MAKE) check-operators unit
	@$(MAKE) integration

unit: $(UNIT_TESTS) ## Run the cmocka tests
	@for test in $^; do $$test || exit 1; done

integration: all $(VENVS)/tests/ready ## Run the tests over HTTP; pytest takes ARGS
	$(call PYTEST,tests) tests/integration $(ARGS)

# The table that ends docs/operators.md comes from the code.
$(BUILD)/list_operators: $(call objects,tests/tools/list_operators.c) $(BUILD)/libengine.a
	@$(LINK) -o $@ $^ $(LIBS)
$(BUILD)/operators.md: docs/operators.md $(BUILD)/list_operators
	@{ sed '/^| Operator |/,$$d' $< && $(BUILD)/list_operators; } >$@

operators: $(BUILD)/operators.md ## Rewrite the table in docs/operators.md
	@cp $< docs/operators.md

check-operators: $(BUILD)/operators.md
	@diff docs/operators.md $< || { echo "docs/operators.md is stale: run 'make operators'."; exit 1; }

test-clients: all $(VENVS)/tests/clients/ready ## Test with real clients, and with schemathesis
	PYTHONPATH=tests/integration $(call PYTEST,tests/clients) tests/clients $(ARGS)

FUZZERS ?= $(patsubst tests/fuzz/%.c,%,$(wildcard tests/fuzz/*.c))
FUZZ_SECONDS ?= 600

$(BUILD)/fuzzers/%: $(BUILD)/obj/tests/fuzz/%.o $(BUILD)/libserver.a $(BUILD)/libengine.a
	@mkdir -p $(@D) && $(LINK) -fsanitize=fuzzer -o $@ $^ $(LIBS)

# Unrolled and fully instrumented, each vector kernel would take minutes to compile.
fuzz: MORE_PACKAGES := clang libclang-rt-dev
fuzz: deps $(VENVS)/tests/ready ## Run each of FUZZERS for FUZZ_SECONDS; findings go to build/fuzz
	@$(MAKE) BUILD=$(BUILD)/fuzz CC=clang CFLAGS='-O1 -g' SANITIZE=fuzzer-no-link,address,undefined \
		VECTOR_FLAGS="-O0 -fno-sanitize=fuzzer-no-link,undefined" $(FUZZERS:%=$(BUILD)/fuzz/fuzzers/%)
	PYTHONPATH=tests/integration $(VENVS)/tests/bin/python tests/fuzz/seeds.py $(BUILD)/fuzz
	cd $(BUILD)/fuzz && for name in $(FUZZERS); do mkdir -p corpus/$$name && \
		fuzzers/$$name corpus/$$name -max_total_time=$(FUZZ_SECONDS) -timeout=30 || exit 1; done

# ---- Real models: these download, and need PyTorch ----------------------------------------------

ZOO ?= build/zoo
MODELS_PYTHON := $(VENVS)/models/bin/python
TENSORFLOW := $(VENVS)/models/from_tensorflow

models: $(VENVS)/models/ready ## Fetch ResNet-50 into models/resnet50
	$(MODELS_PYTHON) models/fetch_resnet50.py models/resnet50

from-tensorflow: $(TENSORFLOW)/ready ## Convert a TensorFlow model: ARGS="SOURCE FOLDER"
	$(TENSORFLOW)/bin/python models/from_tensorflow/convert.py $(ARGS)

$(BUILD)/clients: $(call objects,tests/bench/clients.c)
	@$(LINK) -o $@ $^

bench-load: deps ## Measure batching, overload and reloads under load; see ARGS=--help
	@$(MAKE) all $(BUILD)/clients $(VENVS)/models/ready
	@INFERD=$(BUILD)/inferd CLIENTS=$(BUILD)/clients $(MODELS_PYTHON) -m tests.bench.load \
		--zoo $(ZOO) $(ARGS)

$(VENVS)/models/peers: tests/models/requirements.txt $(VENVS)/models/ready
	$(@D)/bin/pip install --quiet -r $<
	touch $@

test-models: deps ## Export real models, and compare them with ONNX Runtime; pytest takes ARGS
	@$(MAKE) all $(VENVS)/models/peers $(TENSORFLOW)/ready
	ZOO=$(ZOO) $(call PYTEST,models) tests/models $(ARGS)

$(BUILD)/peak: tests/bench/peak.c
	@mkdir -p $(@D) && $(CC) $(WARNINGS) -O2 -march=native -I. -o $@ $<

bench: deps ## Time inferd beside ONNX Runtime and OpenVINO; see ARGS=--help
	@$(MAKE) -s all $(BUILD)/peak $(VENVS)/models/peers $(TENSORFLOW)/ready
	@INFERD=$(BUILD)/inferd $(MODELS_PYTHON) -m tests.bench.compare --zoo $(ZOO) \
		--peak-program $(BUILD)/peak $(ARGS)

# ---- Lint ---------------------------------------------------------------------------------------

C_FILES := $(sort $(shell find engine server tests -name '*.[ch]'))
TIDIED := $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES)))

# The default depth is nine times this, which would not leave CI time for the tests.
TIDY_FLAGS := -Xclang -analyzer-config -Xclang max-nodes=25000
$(BUILD)/tidy/engine/cpu/vector/%: TIDY_FLAGS += $(ISA_FLAGS_$(lastword $(ISAS)))
$(BUILD)/tidy/%.ok: %.c .clang-tidy $(filter %.h,$(C_FILES)) | $(SCHEMA).c
	@mkdir -p $(@D) && clang-tidy --quiet $< -- $(SOURCE_FLAGS) $(TIDY_FLAGS) >$@ 2>&1 || \
		{ cat $@; exit 1; }

lint: $(TIDIED) $(VENVS)/tests/ready ## Run clang-format, clang-tidy, ruff and mypy
	@clang-format --dry-run --Werror $(C_FILES)
	$(VENVS)/tests/bin/ruff check .
	$(VENVS)/tests/bin/ruff format --check .
	$(VENVS)/tests/bin/mypy models

format: $(VENVS)/tests/ready ## Format all C and Python
	@clang-format -i $(C_FILES)
	$(VENVS)/tests/bin/ruff format .
