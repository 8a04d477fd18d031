# The tests.

.PHONY: test test-programs unit integration integration-programs integration-together \
	integration-alone operators check-operators test-clients fuzz test-models \
	test-tensorflow test-grpcurl always

UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/test_*.c))
PYTEST = INFERD=$(abspath $(BUILD))/inferd $(VENVS)/$1/bin/python -m pytest -q

$(BUILD)/libsupport.a: $(call objects,$(call sources,tests/unit/support))
$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(addprefix $(BUILD)/lib,support.a server.a engine.a)
	@mkdir -p $(@D) && $(LINK) -o $@ $^ $(LIBS) -lcmocka $(WRAPPED:%=-Wl,--wrap=%)

$(BUILD)/unit/test_allocations: WRAPPED := malloc calloc realloc aligned_alloc posix_memalign mmap

test: MORE_PACKAGES := valgrind
test: deps ## Install what is missing, then run the unit and integration tests
	@$(MAKE) test-programs
	@$(MAKE) check-operators unit
	@$(MAKE) integration

# The environment is first, so that pip and the compiler work side by side.
test-programs: $(VENVS)/tests/ready integration-programs $(UNIT_TESTS) $(BUILD)/list_operators
integration-programs: all

unit: $(UNIT_TESTS:%=%.run) ## Run the cmocka tests; build/unit/test_NAME.run runs one

# They run side by side, so each one's words are held back until it ends.
$(BUILD)/%.run: $(BUILD)/% always
	@if words=$$($< 2>&1); then echo "  RUN  $<: $$(echo "$$words" | tail -n 1)"; \
		else echo "$$words"; exit 1; fi

# Tests spend much of their time waiting, so there is one more worker than there are cores.
TEST_JOBS ?= $(shell n=$$(nproc); echo $$((n < 8 ? n + 1 : 8)))
INTEGRATION_TESTS ?= tests/integration

# pytest exits with 5 if it finds no test, and ARGS may well choose none of one kind.
integration_tests = $(call PYTEST,tests) $(INTEGRATION_TESTS) $1 $(ARGS) $(if $(ARGS),|| [ $$? = 5 ])

integration: integration-together ## Run the tests over HTTP; pytest takes ARGS
	@$(MAKE) integration-alone

integration-together: integration-programs $(VENVS)/tests/ready
	$(call integration_tests,-m 'not alone' -n $(TEST_JOBS) --dist loadfile)

integration-alone: integration-programs $(VENVS)/tests/ready
	$(call integration_tests,-m alone)

# The server with the format that docs/contributing.md adds, which alone has several signatures.
$(BUILD)/gen/scale.c: docs/contributing.md
	@mkdir -p $(@D) && sed -n '/^.. A .scale file/,/^const struct format/p' $< >$@
	@echo 'extern const struct format onnx_format;' >>$@
	@echo 'const struct format *const FORMATS[] = {&onnx_format, &scale_format, NULL};' >>$@
$(BUILD)/inferd-scale: $(BUILD)/gen/scale.c $(call objects,server/main.c) $(BUILD)/libserver.a \
		$(BUILD)/libengine.a
	@$(LINK) $(SOURCE_FLAGS) $(WARNINGS) -o $@ $^ $(LIBS)
integration-programs: $(BUILD)/inferd-scale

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
	$(call PYTEST,tests/clients) tests/clients $(ARGS) $(if $(ARGS),|| [ $$? = 5 ])
	$(call PYTEST,tests/clients) tests/clients/test_kserve.py $(ARGS) $(if $(ARGS),|| [ $$? = 5 ])

GRPCURL := $(VENVS)/grpcurl/bin/grpcurl
$(GRPCURL):
	@command -v micromamba >/dev/null || { echo "Install micromamba, which fetches grpcurl."; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(VENVS)/grpcurl) --channel conda-forge grpcurl

test-grpcurl: all $(VENVS)/tests/clients/ready $(GRPCURL) ## Test with grpcurl, from conda-forge
	PATH="$(abspath $(dir $(GRPCURL))):$$PATH" \
		$(call PYTEST,tests/clients) tests/clients/test_grpcurl.py $(ARGS)

FUZZERS ?= $(patsubst tests/fuzz/%.c,%,$(wildcard tests/fuzz/*.c))
FUZZ_SECONDS ?= 600

$(BUILD)/fuzzers/%: $(BUILD)/obj/tests/fuzz/%.o $(BUILD)/libserver.a $(BUILD)/libengine.a
	@mkdir -p $(@D) && $(LINK) -fsanitize=fuzzer -o $@ $^ $(LIBS)

# Unrolled and fully instrumented, each vector kernel would take minutes to compile.
fuzz: MORE_PACKAGES := clang libclang-rt-dev
fuzz: deps $(VENVS)/tests/ready ## Run each of FUZZERS for FUZZ_SECONDS; findings go to build/fuzz
	@$(MAKE) BUILD=$(BUILD)/fuzz CC=clang CFLAGS='-O1 -g' SANITIZE=fuzzer-no-link,address,undefined \
		VECTOR_FLAGS="-O0 -fno-sanitize=fuzzer-no-link,undefined" $(FUZZERS:%=$(BUILD)/fuzz/fuzzers/%)
	PYTHONPATH=tests/support $(VENVS)/tests/bin/python tests/fuzz/seeds.py $(BUILD)/fuzz
	@$(MAKE) --keep-going $(FUZZERS:%=$(BUILD)/fuzz/%.log)

# They run side by side, so each one's words go to a file.
$(BUILD)/fuzz/%.log: always
	@cd $(@D) && mkdir -p corpus/$* && \
		fuzzers/$* corpus/$* -max_total_time=$(FUZZ_SECONDS) -timeout=30 2>$*.log || \
		{ tail -n 80 $*.log; exit 1; }
	@echo "  FUZZ $*: $$(tail -n 1 $@)"

ZOO ?= build/zoo

$(VENVS)/models/peers: tests/models/requirements.txt $(VENVS)/models/ready
	$(@D)/bin/pip install --quiet -r $<
	touch $@

test-models: deps ## Export real models, and compare them with ONNX Runtime; pytest takes ARGS
	@$(MAKE) all $(VENVS)/models/peers $(TENSORFLOW)/ready
	ZOO=$(ZOO) $(call PYTEST,models) tests/models $(ARGS)

# It asks for the package `tensorflow`, which would be a second copy beside tensorflow-cpu.
$(TENSORFLOW)/client: $(TENSORFLOW)/ready
	$(@D)/bin/pip install --quiet --no-deps tensorflow-serving-api==2.21.0
	touch $@

test-tensorflow: deps ## Have TensorFlow write models, and compare with its answers; pytest takes ARGS
	@$(MAKE) all $(TENSORFLOW)/client
	ZOO=$(ZOO) $(call PYTEST,models/from_tensorflow) tests/tensorflow $(ARGS)

include tests/gpu/kernels.mk
include tests/gpu/bundle/bundle.mk
include tests/gpu/fake/fake.mk
include tests/gpu/module/module.mk
include tests/deploy/deploy.mk
include tests/emulated/emulated.mk
include tests/full.mk
include tests/page/page.mk
include tests/monitoring/monitoring.mk
include tests/bench/bench.mk
include tests/lint.mk
