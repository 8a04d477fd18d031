# Set-up and the build. The other targets are in the files included at the end, and `make help`
# lists them all.

VERSION := 0.2.0
BUILD   ?= build
VENVS   ?= build/venv
CFLAGS  ?= -O2 -g -fno-plt
OBJCOPY ?= objcopy

MAKEFLAGS += --no-builtin-rules --no-print-directory
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all help clean deps run

all: $(BUILD)/inferd ## Build build/inferd

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile $(filter %.mk,$(MAKEFILE_LIST)) | \
		expand -t 18

clean: ## Remove build/
	rm -rf $(BUILD)

# ---- Set-up -------------------------------------------------------------------------------------

PACKAGES := gcc g++ libc6-dev pkg-config protobuf-c-compiler libprotobuf-c-dev libmicrohttpd-dev \
	libjansson-dev libpng-dev libjpeg-dev libwebp-dev zlib1g-dev libhwloc-dev \
	libgnutls28-dev libnghttp2-dev libcurl4-openssl-dev libunistring-dev libopenblas-dev \
	libcmocka-dev libisal-dev libsnappy-dev libre2-dev libfarmhash-dev libhighwayhash-dev \
	libcsv-dev python3-venv ca-certificates curl openssl
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

deps: ## Install the Debian or Ubuntu packages that are missing
	@command -v dpkg-query >/dev/null || { echo "No apt here; needed are: $(PACKAGES)"; exit 0; }; \
	missing=$$(for p in $(PACKAGES) $(MORE_PACKAGES); do \
		dpkg-query -Wf '$${db:Status-Status}' $$p 2>/dev/null | grep -q ^installed || echo $$p; done); \
	[ -z "$$missing" ] || { echo Installing: $$missing; $(SUDO) apt-get update -qq && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends $$missing; }

define make_venv
python3 -m venv $(@D)
$(@D)/bin/pip install --quiet -r $<
touch $@
endef

# One virtual environment per requirements.txt: that of tests/ has no PyTorch.
$(VENVS)/%/ready: %/requirements.txt | deps
	$(make_venv)

# ---- Build --------------------------------------------------------------------------------------

ENGINE_LIBRARIES := libprotobuf-c libisal hwloc jansson libpng libjpeg libwebp libwebpdemux zlib
SERVER_LIBRARIES := libmicrohttpd libnghttp2 gnutls
pkg = $(shell pkg-config $1 $2 2>/dev/null)

WARNINGS := -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 \
	-Wno-missing-field-initializers $(if $(WERROR),-Werror)
SOURCE_FLAGS := -std=c11 -D_GNU_SOURCE -DINFERD_VERSION='"$(VERSION)"' -I. -isystem $(BUILD)/gen \
	$(patsubst -I%,-isystem %,$(call pkg,--cflags,$(ENGINE_LIBRARIES) $(SERVER_LIBRARIES)))
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
COMPILE = $(CC) $(SOURCE_FLAGS) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(SANITIZER) $(COMPILE_LTO) \
	-pthread -MMD -MP
LINK = $(CC) $(CFLAGS) $(SANITIZER) $(LINK_LTO) $(LDFLAGS) -pthread -Wl,--as-needed \
	-Wl,--dynamic-list=engine/exports.list
LIBS := $(call pkg,--libs,$(SERVER_LIBRARIES) $(ENGINE_LIBRARIES)) -lsnappy -lunistring -lcsv \
	$(call pkg,--libs,re2) -lfarmhash -lhighwayhash -lstdc++ -lm -ldl

# Each file of engine/cpu/vector is compiled once per instruction set.
ISAS := generic $(if $(findstring x86_64,$(shell $(CC) -dumpmachine 2>/dev/null)),avx2 avx512)
ISA_FLAGS_generic := -DSIMD_GENERIC
ISA_FLAGS_avx2    := -DSIMD_AVX2 -mavx2 -mfma
ISA_FLAGS_avx512  := -DSIMD_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma

# The products of bytes and of BF16 are also compiled with the instruction for each.
EXTENSIONS := $(if $(filter avx512,$(ISAS)),avx2_vnni avx512_vnni avx512_bf16)
ISA_FLAGS_avx2_vnni   := $(ISA_FLAGS_avx2) -DSIMD_VNNI
ISA_FLAGS_avx512_vnni := $(ISA_FLAGS_avx512) -DSIMD_VNNI
ISA_FLAGS_avx512_bf16 := $(ISA_FLAGS_avx512) -DSIMD_BF16

sources = $(sort $(shell find $1 -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%$2.o,$1)
VECTOR_SOURCES := $(call sources,engine/cpu/vector)
ENGINE_SOURCES := $(filter-out $(VECTOR_SOURCES) engine/cuda/%,$(call sources,engine))
SERVER_SOURCES := $(filter-out server/main.c,$(call sources,server))
# Each schema has a package of its own, so that two may both have a message of one name.
schemas = $(patsubst %.proto,$(BUILD)/gen/%.pb-c$2,$(sort $(shell find $1 -name '*.proto')))
SCHEMAS := $(call schemas,engine server,.c)
ENGINE_OBJECTS := $(call objects,$(ENGINE_SOURCES)) $(call schemas,engine,.o) \
	$(BUILD)/obj/engine/ops/strings/libraries.o \
	$(foreach isa,$(ISAS),$(call objects,$(VECTOR_SOURCES),.$(isa))) \
	$(foreach isa,$(EXTENSIONS),$(call objects,engine/cpu/vector/dots.c,.$(isa))) \
	$(foreach isa,$(filter %vnni,$(EXTENSIONS)),$(call objects,engine/cpu/vector/slide.c \
		engine/cpu/vector/low_bit.c,.$(isa)))

# The debug information goes into inferd.debug, where gdb and perf find it. The symbols stay.
$(BUILD)/inferd: $(call objects,server/main.c) $(BUILD)/libserver.a $(BUILD)/libengine.a
	@echo "  LINK $@"
	@$(LINK) -o $@ $^ $(LIBS)
	@$(OBJCOPY) --only-keep-debug $@ $@.debug
	@$(OBJCOPY) --strip-debug --add-gnu-debuglink=$@.debug $@

$(BUILD)/libengine.a: $(ENGINE_OBJECTS)
$(BUILD)/libserver.a: $(call objects,$(SERVER_SOURCES)) $(call schemas,server,.o)
$(BUILD)/%.a:
	@rm -f $@ && $(AR) qcsT $@ $^

# The version and the flags are in this file.
$(BUILD)/obj/%.o: %.c Makefile | $(SCHEMAS)
	@echo "  CC   $<"
	@mkdir -p $(@D) && $(COMPILE) -c -o $@ $<

# RE2 and FarmHash have no interface for C.
$(BUILD)/obj/%.o: %.cc
	@echo "  CXX  $<"
	@mkdir -p $(@D) && $(filter-out -std=c11 -W%-prototypes,$(COMPILE)) -std=c++17 -c -o $@ $<

define vector_rule
$(BUILD)/obj/%.$1.o: %.c
	@echo "  CC   $$< ($1)"
	@mkdir -p $$(@D) && $$(COMPILE) $(ISA_FLAGS_$1) $(VECTOR_FLAGS) -c -o $$@ $$<
endef
$(foreach isa,$(ISAS) $(EXTENSIONS),$(eval $(call vector_rule,$(isa))))

# These loops run wherever there is no tuned kernel, and -O2 does not vectorize them.
existing = $(foreach path,$1,$(or $(wildcard $(path)),$(error $(path) does not exist)))
$(call objects,$(call existing,engine/ops/tensor/unary.c engine/ops/common/walk.c \
	engine/ops/common/wide.c engine/cpu/narrow/int8.c engine/cpu/narrow/dynamic.c \
	engine/ops/fused/dynamic.c engine/ops/ml/svm.c)): CFLAGS += -O3
$(foreach isa,$(ISAS),$(call objects,$(call existing,engine/cpu/vector/convert.c),.$(isa))): \
	CFLAGS += -O3

# A small request crosses many files, so GCC optimizes these together as it links the program.
# Tests link their plain code, which is quicker and can be wrapped. LTO= turns this off.
LTO ?= $(if $(SANITIZE)$(filter-out cc gcc,$(CC)),,-flto=auto)
EMBEDDING := $(call existing,server/protocol/admin/openapi.c server/protocol/admin/page.c)
$(call objects,$(filter-out $(EMBEDDING),$(SERVER_SOURCES)) $(call sources,engine/base)) \
	$(call schemas,server,.o): COMPILE_LTO := $(if $(LTO),$(LTO) -ffat-lto-objects)
LINK_LTO := -fno-lto
$(BUILD)/inferd: private LINK_LTO := $(LTO)

$(BUILD)/gen/%.pb-c.c: %.proto
	@pkg-config --print-errors --exists $(ENGINE_LIBRARIES) $(SERVER_LIBRARIES) || \
		{ echo "A library is missing: run 'make deps'."; exit 1; }
	@mkdir -p $(@D) && protoc-c --c_out=$(BUILD)/gen $<

$(BUILD)/gen/%.pb-c.o: $(BUILD)/gen/%.pb-c.c | $(SCHEMAS)
	@$(COMPILE) -w -c -o $@ $<

# What gRPC's reflection answers with.
$(BUILD)/gen/descriptors.inc: $(sort $(shell find server/protocol -name '*.proto'))
	@mkdir -p $(@D) && protoc-c -o $@.pb $^ && od -An -v -tu1 $@.pb | sed 's/[0-9]\+/&,/g' >$@
$(call objects,server/protocol/admin/reflection.c): $(BUILD)/gen/descriptors.inc

# The compiler lists no header of a system folder, as the generated ones are.
$(call objects,$(call sources,engine/import server/protocol server/tracing)): $(SCHEMAS)
$(call objects,server/protocol/admin/openapi.c): server/protocol/admin/openapi.json
$(call objects,server/protocol/admin/page.c): $(wildcard server/protocol/admin/page/*)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

# With no driver, the CUDA module would be slow to build and of no use. The last is WSL's.
NVIDIA_DRIVER := $(wildcard /proc/driver/nvidia /dev/nvidiactl /usr/lib/wsl/lib/libcuda.so.1)

run: deps ## Install what is missing, build, and serve models/
	@$(MAKE) $(if $(NVIDIA_DRIVER),all,$(BUILD)/inferd)
	$(BUILD)/inferd serve models

# ---- Everything else ----------------------------------------------------------------------------

include engine/cuda/cuda.mk
include conf/package/package.mk
include models/models.mk
include tests/tests.mk
