# The whole CUDA module on the host. tests/gpu/nvidia/machine.h says what is real in it.

.PHONY: unit-cuda

STAND_INS := $(call sources,tests/gpu/nvidia)
HOST_MODULE_OBJECTS := $(CUDA_HOST_OBJECTS) $(HOST_KERNEL_OBJECTS) $(call objects,$(STAND_INS),.pic)
HOST_MODULE_LIBS = $(filter-out -lcudart_static -lstdc++,$(CUDA_LIBS)) \
	$(shell sed -n 's/^REPLACES.\([A-Za-z_0-9]*\).*/-Wl,--wrap=\1/p' $(STAND_INS))
MODULE_TESTS := $(patsubst tests/gpu/module/%.c,$(BUILD)/module/%,$(wildcard tests/gpu/module/test_*.c))

$(BUILD)/libinferd-cuda-host.so: $(HOST_MODULE_OBJECTS)
	@$(LINK_MODULE) -o $@ $^ $(HOST_MODULE_LIBS)

$(BUILD)/module/%: $(BUILD)/obj/tests/gpu/module/%.pic.o $(BUILD)/obj/tests/gpu/module/rig.pic.o \
		$(HOST_MODULE_OBJECTS) $(addprefix $(BUILD)/lib,support.a engine.a)
	@mkdir -p $(@D) && $(LINK) -o $@ $^ $(HOST_MODULE_LIBS) $(LIBS) -lcmocka

ifneq ($(HAS_CUDA),)
unit-cuda: $(MODULE_TESTS:%=%.run)
test-programs: $(MODULE_TESTS)
integration-programs: $(BUILD)/libinferd-cuda-host.so
else
unit-cuda:
	@echo "Skipped the tests of the CUDA module: nvcc or cuDNN was not found."
endif

unit: | unit-cuda
