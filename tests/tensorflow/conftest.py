"""These tests run in TensorFlow's environment, which writes each model and gives its answers."""

import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
pytest.register_assert_rewrite("saved")
