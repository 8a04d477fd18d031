# libinferd-cuda.so, which is built where nvcc and cuDNN are found. `make CUDA_HOME=` leaves it out.

CUDA_HOME ?= $(patsubst %/bin/nvcc,%,$(firstword $(shell command -v nvcc) \
	$(wildcard /usr/local/cuda/bin/nvcc)))
CUDNN_HOME ?= $(CUDA_HOME)
NVCC ?= $(CUDA_HOME)/bin/nvcc

# Cards with no code of their own here compile the PTX when they first meet it.
CUDA_TARGETS ?= arch=compute_75,code=sm_75 arch=compute_80,code=sm_80 \
	arch=compute_90,code=sm_90 arch=compute_75,code=compute_75

CUDA_INCLUDES := $(if $(CUDA_HOME),$(sort $(CUDA_HOME)/include $(CUDNN_HOME)/include))
HAS_CUDA := $(and $(CUDA_HOME),$(wildcard $(CUDA_HOME)/bin/nvcc),$(wildcard \
	$(addsuffix /cudnn.h,$(CUDA_INCLUDES) /usr/include /usr/include/*-linux-gnu)))
CUDA_FLAGS := $(CUDA_INCLUDES:%=-isystem %)
CUDA_LIBS := $(addprefix -L,$(sort $(CUDA_HOME)/lib64 $(CUDNN_HOME)/lib64 $(CUDNN_HOME)/lib)) \
	-l:libcudnn.so.9 -lcublasLt -lcudart_static -lstdc++ -lm -ldl -lrt

CUDA_KERNELS := $(wildcard engine/cuda/kernels/*.cu)
CUDA_HOST_OBJECTS := $(call objects,$(call sources,engine/cuda),.pic)
CUDA_DEVICE_OBJECTS := $(CUDA_KERNELS:%.cu=$(BUILD)/obj/%.nvcc.o)
LINK_MODULE = $(CC) $(CFLAGS) $(SANITIZER) $(LDFLAGS) -pthread -shared \
	-Wl,--version-script=engine/cuda/module.map

$(BUILD)/libinferd-cuda.so: $(CUDA_HOST_OBJECTS) $(CUDA_DEVICE_OBJECTS) engine/cuda/module.map
	@echo "  LINK $@"
	@$(LINK_MODULE) -o $@ $(filter %.o,$^) $(CUDA_LIBS)

$(BUILD)/obj/%.pic.o: %.c Makefile
	@echo "  CC   $<"
	@mkdir -p $(@D) && $(COMPILE) $(CUDA_FLAGS) -fPIC -c -o $@ $<

$(BUILD)/obj/%.nvcc.o: %.cu
	@echo "  NVCC $<"
	@mkdir -p $(@D) && $(NVCC) -std=c++17 -O2 -I. $(CUDA_TARGETS:%=-gencode %) \
		$(if $(WERROR),-Werror all-warnings) -Xcompiler -fPIC -MMD -MP -c -o $@ $<

# Sanitizers cannot see into device code. The tests build that for the host instead.
all: $(if $(SANITIZE),,$(if $(HAS_CUDA),$(BUILD)/libinferd-cuda.so))
