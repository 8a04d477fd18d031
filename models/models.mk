# Fetching and converting real models. These download, and need PyTorch or TensorFlow.

.PHONY: models from-tensorflow

MODELS_PYTHON := $(VENVS)/models/bin/python
TENSORFLOW := $(VENVS)/models/from_tensorflow

# Not in a folder of its own, which `inferd serve models` would take for a model that it must skip.
$(TENSORFLOW)/ready: models/tensorflow-requirements.txt | deps
	$(make_venv)

models: $(VENVS)/models/ready ## Fetch ResNet-50 into models/resnet50
	$(MODELS_PYTHON) models/fetch_resnet50.py models/resnet50

from-tensorflow: $(TENSORFLOW)/ready ## Convert a TensorFlow model: ARGS="SOURCE FOLDER"
	$(TENSORFLOW)/bin/python models/convert_tensorflow.py $(ARGS)
