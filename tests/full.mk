# What is too slow for CI.

.PHONY: test-threads test-full

CONCURRENT_UNIT_TESTS := base scheduler
CONCURRENT_TESTS ?= protocol serving gpu/test_gpu_serving.py

test-threads: deps ## Run the concurrent tests under ThreadSanitizer
	@$(MAKE) BUILD=$(BUILD)/tsan SANITIZE=thread CFLAGS='-O1 -g1' concurrent-tests

# The CUDA module's host build changes stacks, which ThreadSanitizer cannot follow.
.PHONY: concurrent-tests
concurrent-tests: $(CONCURRENT_UNIT_TESTS:%=$(BUILD)/unit/test_%.run) all $(BUILD)/libinferd-fake.so
	@$(MAKE) integration INTEGRATION_TESTS='$(CONCURRENT_TESTS:%=tests/integration/%)' HAS_CUDA=

SLOW_TARGETS ?= test-models test-tensorflow test-threads fuzz test-page test-prometheus test-rollout \
	test-grpcurl test-cluster test-image test-package test-gpu-bundle test-no-avx test-aarch64 \
	test-readme

# One at a time, as apt is locked by each, and some start servers that must keep time.
test-full: ## Run all that is too slow for CI
	@summary=; status=0; for target in $(SLOW_TARGETS); do \
		start=$$(date +%s); echo "==== $$target"; \
		if FUZZ_SECONDS=$${FUZZ_SECONDS:-30} $(MAKE) $$target; then result=passed; \
		else result=FAILED status=1; fi; \
		summary="$$summary $$target $$result $$(($$(date +%s) - start))"; \
	done; printf '%-16s %s in %s s\n' $$summary; exit $$status
