# The whole CUDA module on the host. tests/gpu/nvidia/machine.h says what is real in it.

.PHONY: unit-cuda

STAND_INS := $(call sources,tests/gpu/nvidia)
HOST_MODULE_OBJECTS := $(CUDA_HOST_OBJECTS) $(HOST_KERNEL_OBJECTS) $(call objects,$(STAND_INS),.pic)
DRIVER := $(BUILD)/driver/libcuda.so.1
HOST_MODULE_LIBS = $(filter-out -lcudart_static -lstdc++,$(CUDA_LIBS)) \
	-Wl,-rpath,$(abspath $(dir $(DRIVER))),--push-state,--no-as-needed,$(DRIVER),--pop-state \
	$(shell sed -n 's/^REPLACES.\([A-Za-z_0-9]*\).*/-Wl,--wrap=\1/p' $(STAND_INS))
MODULE_TESTS := $(patsubst tests/gpu/module/%.c,$(BUILD)/module/%,$(wildcard tests/gpu/module/test_*.c))

# The stub has the driver's name inside, so its copy is given another of the same length.
$(DRIVER): tests/gpu/driver/driver.c
	@mkdir -p $(@D) && sed 's/libcuda[.]so[.]1/libstub.so.1/g' \
		$(CUDA_HOME)/lib64/stubs/libcuda.so >$(@D)/libstub.so.1
	@$(CC) $(WARNINGS) -shared -fPIC -o $@ $< -Wl,-soname,$(@F),-rpath,'$$ORIGIN',--no-as-needed \
		$(@D)/libstub.so.1

$(BUILD)/libinferd-cuda-host.so: $(HOST_MODULE_OBJECTS) | $(DRIVER)
	@$(LINK_MODULE) -o $@ $^ $(HOST_MODULE_LIBS)

$(BUILD)/module/%: $(BUILD)/obj/tests/gpu/module/%.pic.o $(BUILD)/obj/tests/gpu/module/rig.pic.o \
		$(HOST_MODULE_OBJECTS) $(addprefix $(BUILD)/lib,support.a engine.a) | $(DRIVER)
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
