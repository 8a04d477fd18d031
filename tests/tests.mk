# The tests.

.PHONY: test unit integration operators check-operators test-clients fuzz test-models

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

# The server with the format that docs/contributing.md adds, which alone has several signatures.
$(BUILD)/gen/scale.c: docs/contributing.md
	@mkdir -p $(@D) && sed -n '/^.. A .scale file/,/^const struct format/p' $< >$@
	@echo 'extern const struct format onnx_format;' >>$@
	@echo 'const struct format *const FORMATS[] = {&onnx_format, &scale_format, NULL};' >>$@
$(BUILD)/inferd-scale: $(BUILD)/gen/scale.c $(call objects,server/main.c) $(BUILD)/libserver.a \
		$(BUILD)/libengine.a
	@$(LINK) $(SOURCE_FLAGS) $(WARNINGS) -o $@ $^ $(LIBS)
integration: $(BUILD)/inferd-scale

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
	$(call PYTEST,tests/clients) tests/clients $(ARGS)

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
	cd $(BUILD)/fuzz && for name in $(FUZZERS); do mkdir -p corpus/$$name && \
		fuzzers/$$name corpus/$$name -max_total_time=$(FUZZ_SECONDS) -timeout=30 || exit 1; done

ZOO ?= build/zoo

$(VENVS)/models/peers: tests/models/requirements.txt $(VENVS)/models/ready
	$(@D)/bin/pip install --quiet -r $<
	touch $@

test-models: deps ## Export real models, and compare them with ONNX Runtime; pytest takes ARGS
	@$(MAKE) all $(VENVS)/models/peers $(TENSORFLOW)/ready
	ZOO=$(ZOO) $(call PYTEST,models) tests/models $(ARGS)
