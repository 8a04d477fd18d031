"""Saves seeded Keras models in each of TensorFlow's forms. Runs in TensorFlow's environment."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def convolutional() -> keras.Model:
    """The usual parts of a Keras classifier, with "same" padding that is uneven at stride 2."""
    image = keras.Input((128, 128, 3), name="image")
    x = layers.Conv2D(32, 3, strides=2, padding="same")(layers.Rescaling(2.0, -1.0)(image))
    x = layers.ReLU()(layers.BatchNormalization()(x))
    for channels in (64, 128):
        x = layers.Conv2D(channels, 3, padding="same", activation="relu")(x)
        branch = layers.SeparableConv2D(channels, 3, padding="same")(x)
        x = layers.ReLU(6.0)(x + layers.BatchNormalization()(branch))
        x = layers.MaxPooling2D(3, 2, padding="same")(x)
    x = layers.Flatten()(layers.AveragePooling2D(4)(x))
    x = layers.Dropout(0.2)(layers.Dense(64, activation="relu")(x))
    model = keras.Model(image, layers.Dense(10, activation="softmax", name="scores")(x))
    for weight in model.weights:
        if weight.name in ("bias", "beta", "moving_mean"):
            weight.assign(np.random.normal(0, 0.1, weight.shape))
    return model


def application(name: str) -> keras.Model:
    image = keras.Input((224, 224, 3), name="image")
    make = getattr(keras.applications, name)
    model = make(input_tensor=image, weights=None, classifier_activation=None)
    # One step in training gives batch normalization the statistics that keep the signal alive.
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(np.random.uniform(0.4, 0.8, layer.gamma.shape))
            layer.beta.assign(np.random.uniform(0.1, 0.5, layer.beta.shape))
    model(np.random.random((4, 224, 224, 3)), training=True)
    return model


def mobilenet() -> keras.Model:
    return application("MobileNetV2")


def resnet50() -> keras.Model:
    return application("ResNet50")


def lstm() -> keras.Model:
    """The size of the zoo's other LSTM."""
    cells = [layers.LSTM(256, return_sequences=True) for _ in range(2)]
    return keras.Sequential([keras.Input((None, 128), name="steps"), *cells])


def masked_lstm() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((None,), dtype="int32", name="tokens"),
            layers.Embedding(100, 16, mask_zero=True, embeddings_initializer="he_normal"),
            layers.Bidirectional(layers.LSTM(24)),
            layers.Dense(3, bias_initializer="he_normal", name="scores"),
        ]
    )


def noisy() -> keras.Model:
    """Adds random numbers, so no conversion can agree with it."""
    values = keras.Input((8,), name="values")
    return keras.Model(values, layers.Lambda(lambda x: x + tf.random.uniform(tf.shape(x)))(values))


def save(model: keras.Model, path: Path) -> None:
    """The suffix picks the form."""
    if path.suffix == ".keras":
        model.save(path)
        return
    if path.suffix == ".npz":
        np.savez(path, *model.get_weights())
        return
    (port,) = model.inputs
    spec = tf.TensorSpec(port.shape, port.dtype, port.name)
    if path.suffix == ".pb":
        function = tf.function(lambda x: model(x)).get_concrete_function(spec)
        frozen = convert_variables_to_constants_v2(function)
        path.write_bytes(frozen.graph.as_graph_def().SerializeToString())
    else:
        model.export(path, input_signature=[spec], verbose=False)


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    save(globals()[sys.argv[1]](), Path(sys.argv[2]))
