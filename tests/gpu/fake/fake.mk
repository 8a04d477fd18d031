# A GPU module that needs no GPU. fake.h says what it does.

FAKE_GPU_OBJECTS := $(call objects,$(call sources,tests/gpu/fake))

$(FAKE_GPU_OBJECTS): override CFLAGS += -fPIC
$(BUILD)/libinferd-fake.so: $(FAKE_GPU_OBJECTS)
	@$(CC) $(CFLAGS) $(SANITIZER) $(LDFLAGS) -shared -pthread -o $@ $^

integration-programs: $(BUILD)/libinferd-fake.so
