import os
from pathlib import Path

import pytest
import sklearn.datasets

from tests import zoo


@pytest.fixture(scope="session")
def export():
    """export(name) is the folder of a model of the zoo, which is made on first use."""
    return lambda name: zoo.export(Path(os.environ.get("ZOO", "build/zoo")), name)


@pytest.fixture(scope="session")
def photos():
    """scikit-learn's two sample photos, of 640x427 pixels."""
    return sorted((Path(sklearn.datasets.__file__).parent / "images").glob("*.jpg"))
