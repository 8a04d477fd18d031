import os
from pathlib import Path

import pytest
import sklearn.datasets
from PIL import Image

from tests import zoo


@pytest.fixture(scope="session")
def export():
    """export(name) is the folder of a model of the zoo, which is made on first use."""
    return lambda name: zoo.export(Path(os.environ.get("ZOO", "build/zoo")), name)


@pytest.fixture(scope="session")
def photos():
    """scikit-learn's two sample photos, of 640x427 pixels."""
    return sorted((Path(sklearn.datasets.__file__).parent / "images").glob("*.jpg"))


@pytest.fixture(scope="session")
def files(photos, tmp_path_factory):
    """The photos, and parts of one that are tall, small, and of odd sizes."""
    folder = tmp_path_factory.mktemp("photos")
    photo = Image.open(photos[0])
    photo.crop((100, 0, 291, 427)).save(folder / "tall.png")
    photo.crop((0, 100, 101, 183)).save(folder / "small.jpg")
    photo.resize((1501, 1203)).save(folder / "large.jpg", progressive=True)
    return [*photos, *sorted(folder.iterdir())]
