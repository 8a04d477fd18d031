# The check to run on a machine that has a GPU. See docs/gpus.md.

.PHONY: gpu-bundle test-gpu-bundle

gpu-bundle: $(BUILD)/inferd $(if $(HAS_CUDA),$(BUILD)/libinferd-cuda.so) ## Pack a check for a machine with a GPU
	@$(if $(HAS_CUDA),,echo "This needs CUDA 13 and cuDNN 9: see docs/gpus.md."; exit 1)
	@python3 tests/gpu/bundle/pack.py $(BUILD)/inferd-gpu-check.pyz $^

test-gpu-bundle: gpu-bundle $(BUILD)/libinferd-cuda-host.so $(VENVS)/tests/ready ## Run it on the CUDA module's host build
	INFERD_GPU_MODULE=$(abspath $(BUILD))/libinferd-cuda-host.so $(VENVS)/tests/bin/python \
		$(BUILD)/inferd-gpu-check.pyz --small --batch 3 --parts answers pipelines \
		--seconds 1800 --out $(BUILD)/gpu-check
