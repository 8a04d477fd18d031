# The benchmarks.

.PHONY: bench bench-load bench-release bench-mix

BENCH_VARIABLES = INFERD=$(BUILD)/inferd CLIENTS=$(BUILD)/clients PYTHONPATH=tests/support

$(BUILD)/peak: tests/bench/peak.c
	@mkdir -p $(@D) && $(CC) $(WARNINGS) -O2 -march=native -I. -o $@ $<

$(BUILD)/json: $(call objects,tests/bench/json.c) $(BUILD)/libserver.a $(BUILD)/libengine.a
	@$(LINK) -o $@ $^ $(LIBS)

bench: deps ## Time inferd beside its peers, and judge each target; see ARGS=--help
	@$(MAKE) -s all $(addprefix $(BUILD)/,peak json clients calls) $(VENVS)/models/peers \
		$(TENSORFLOW)/ready
	@$(BENCH_VARIABLES) $(MODELS_PYTHON) -m tests.bench.compare \
		--zoo $(ZOO) --programs $(BUILD) --chart $(BUILD)/performance.svg $(ARGS)

$(BUILD)/clients $(BUILD)/calls: $(BUILD)/%: $(BUILD)/obj/tests/bench/%.o
	@$(LINK) -o $@ $^

bench-load: deps ## Measure batching, overload and reloads under load; see ARGS=--help
	@$(MAKE) all $(BUILD)/clients $(VENVS)/models/ready
	@$(BENCH_VARIABLES) $(MODELS_PYTHON) -m tests.bench.load \
		--zoo $(ZOO) $(ARGS)

bench-release: deps ## Time this build beside another: ARGS="--other PATH"
	@$(MAKE) -s $(BUILD)/inferd $(BUILD)/clients $(VENVS)/models/ready
	@$(BENCH_VARIABLES) $(MODELS_PYTHON) -m tests.bench.release \
		--zoo $(ZOO) $(ARGS)

bench-mix: $(BUILD)/inferd $(VENVS)/tests/ready ## Check the memory budget under heavy and slow clients; see ARGS=--help
	@$(BENCH_VARIABLES) $(VENVS)/tests/bin/python -m tests.bench.mix $(ARGS)
