import keras
import numpy as np
import pytest

import modelport
from support.commands import invoke


@pytest.mark.parametrize(
    "layer", [keras.layers.RandomFlip(), keras.layers.RandomRotation(0.2), keras.layers.Dropout(0.5)]
)
def test_outputs_are_called_random_just_where_they_are(tmp_path, layer):
    source = keras.Sequential([keras.Input((8, 8, 3)), layer, keras.layers.Flatten()])
    source.export(tmp_path / "exported")
    source.save(tmp_path / "model.keras")
    x = np.random.default_rng(0).random((16, 8, 8, 3), "f")
    for path in (tmp_path / "exported", tmp_path / "model.keras"):
        model = modelport.load(path)
        is_random = not np.array_equal(*model.run(x).values(), *model.run(x).values())
        assert is_random == (path.name == "exported" and not isinstance(layer, keras.layers.Dropout))
        copy = ("convert", path, tmp_path / "copy", "--to", "savedmodel", "--no-verify", "--overwrite")
        for command in (("check", path), ("inspect", path), copy):
            assert ("Keras 3's export left the augmentation" in " ".join(invoke(*command).output.split())) == is_random
