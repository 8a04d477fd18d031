# Fetching and converting real models. Both download, and the second needs TensorFlow.

.PHONY: models from-tensorflow

MODELS_PYTHON := $(VENVS)/models/bin/python
TENSORFLOW := $(VENVS)/models/from_tensorflow

# Not in a folder of its own, which `inferd serve models` would take for a model that it must skip.
$(TENSORFLOW)/ready: models/tensorflow-requirements.txt | deps
	$(make_venv)

# A copy rather than links into the cache, so that a container can mount it.
models: $(BUILD)/inferd ## Fetch ResNet-50 into models/resnet50
	folder=$$($(BUILD)/inferd pull hf://microsoft/resnet-50) && cp -RLT "$$folder" models/resnet50

from-tensorflow: $(TENSORFLOW)/ready ## Convert a TensorFlow model that inferd cannot read: ARGS="SOURCE FOLDER"
	$(TENSORFLOW)/bin/python models/convert_tensorflow.py $(ARGS)
