"""Keras's numeric layers, in Keras 3 and Keras 2.

A case is an expression of layers, and of the names in INPUTS. Each must merge requests.
"""

import re

import harness
import keras
import numpy as np
import pytest
import saved
from saved import LIBRARIES, ROWS, Free, check, floats, ints

INPUTS = {
    "v": floats(ROWS, 8),
    "u": floats(ROWS, 8),
    "x": floats(ROWS, 6, 8),
    "s": floats(ROWS, Free((5, 9)), 8),
    "image": floats(ROWS, 10, 13, 4),
    "free": floats(ROWS, Free((9, 14)), Free((12, 7)), 4),
    "rgb": floats(ROWS, 10, 12, 3, low=0, high=255),
    "volume": floats(ROWS, 5, 6, 7, 4),
    "ids": ints(ROWS, Free((4, 7))),
    "number": ints(ROWS, 1, dtype=np.int64),
    "sound": floats(ROWS, 400),
}

ACTIVATIONS = "elu exponential gelu hard_sigmoid mish relu selu sigmoid softmax softplus softsign"
ACTIVATIONS += " swish tanh"
NEWER_ACTIVATIONS = "celu glu hard_shrink hard_silu hard_tanh leaky_relu log_sigmoid log_softmax"
NEWER_ACTIVATIONS += (
    " relu6 soft_shrink sparse_plus sparse_sigmoid sparsemax squareplus tanh_shrink"
)

ENCODINGS = 'CategoryEncoding(5, "one_hot")(number), '
ENCODINGS += 'CategoryEncoding(5)(ids), CategoryEncoding(5, "count")(ids)'

IN_BOTH = f"""
[Activation(name)(3 * v) for name in "{ACTIVATIONS}".split()]
ReLU(1.5, 0.1, 0.2)(v), ReLU(6.0)(v), LeakyReLU()(v), ELU(0.5)(v), PReLU()(v), Softmax(1)(x)
Dense(3)(v), Dense(3)(s), Dense(3, "relu")(image), EinsumDense("abc,cde->abde", (None, 2, 3))(s)
[merge()([v, u]) for merge in (Add, Subtract, Multiply, Average, Maximum, Minimum, Concatenate)]
Dot(1)([v, u]), Dot(2, normalize=True)([x, s]), Add()([x, v])
Flatten()(image), Reshape((-1, 4))(s), Permute((2, 1))(s), RepeatVector(3)(v), Identity()(v)
Dropout(0.5)(v), SpatialDropout2D(0.5)(image), GaussianNoise(1)(v), GaussianDropout(0.5)(v)
Cropping1D((1, 2))(s), Cropping2D(((1, 0), (2, 1)))(free), Cropping3D()(volume)
ZeroPadding1D((1, 2))(s), ZeroPadding2D(((1, 0), (2, 1)))(free), ZeroPadding3D()(volume)
UpSampling1D(3)(x), UpSampling2D((2, 3))(free), UpSampling2D()(image), UpSampling3D()(volume)
[UpSampling2D(interpolation=how)(free) for how in ("bilinear", "bicubic", "lanczos3")]
Conv1D(3, 3)(s), Conv1D(3, 3, padding="causal", dilation_rate=2)(s), SeparableConv1D(3, 2, 2)(s)
Conv2D(6, 3, 2, "same")(free), Conv2D(6, 3, groups=2)(image), Conv3D(2, 3, 2, "same")(volume)
DepthwiseConv1D(3, depth_multiplier=2)(s), DepthwiseConv2D(3, 2, "same")(free)
SeparableConv2D(5, 3, dilation_rate=2, padding="same")(free)
Conv1DTranspose(3, 3, 2)(s), Conv2DTranspose(3, 3, 2, "same")(free)
Conv3DTranspose(2, 2, 2)(volume)
Conv2DTranspose(3, 4, 3)(free), Conv2DTranspose(3, 3, 2, "same", output_padding=0)(image)
MaxPooling1D()(s), MaxPooling2D(3, 2, "same")(free), MaxPooling3D()(volume)
AveragePooling1D(3, 2, "same")(s), AveragePooling2D(2)(free)
AveragePooling3D(2, padding="same")(volume)
GlobalMaxPooling1D()(s), GlobalMaxPooling2D(keepdims=True)(free), GlobalMaxPooling3D()(volume)
GlobalAveragePooling1D()(s), GlobalAveragePooling2D()(free), GlobalAveragePooling3D()(volume)
BatchNormalization()(v), BatchNormalization()(image), BatchNormalization(1)(x)
BatchNormalization(scale=False)(volume), BatchNormalization(center=False)(s)
LayerNormalization()(s), LayerNormalization((1, 2))(image), LayerNormalization(1)(x)
GroupNormalization(2)(free), GroupNormalization(-1)(image), UnitNormalization()(s)
Embedding(5, 3)(ids), GlobalAveragePooling1D()(Embedding(5, 3, mask_zero=True)(ids + 0))
GlobalAveragePooling1D()(Masking()(ReLU()(s))), TimeDistributed(Dense(3))(x)
Attention()([x, s]), Attention(True)([s, s], use_causal_mask=True), AdditiveAttention()([x, s])
MultiHeadAttention(2, 4)(x, s, return_attention_scores=True)
MultiHeadAttention(2, 3, attention_axes=(1, 2))(image, image)
Rescaling(0.5, 1)(rgb), Normalization(mean=[1, 2, 3], variance=[4, 5, 6])(rgb)
Resizing(7, 20)(free), Resizing(8, 8, "nearest")(rgb)
Resizing(6, 9, crop_to_aspect_ratio=True)(rgb)
CenterCrop(6, 5)(image), CenterCrop(12, 12)(image)
[layer(0.2)(rgb, training=False) for layer in (RandomRotation, RandomZoom, RandomContrast)]
[layer(rgb, training=False) for layer in (RandomFlip(), RandomCrop(6, 6), RandomBrightness(0.2))]
Discretization([-1, 0, 1])(v), Discretization([-1, 0, 1], output_mode="multi_hot")(v)
"""

IN_KERAS_3 = f"""
[Activation(name)(3 * v) for name in "{NEWER_ACTIVATIONS}".split()]
RMSNormalization()(s), GroupQueryAttention(4, 4, 2)(x, s)
Conv2DTranspose(2, 3, dilation_rate=2)(image)
AdaptiveAveragePooling2D((3, 4))(image), AdaptiveMaxPooling1D(4)(x)
Resizing(6, 6, antialias=True)(rgb), Resizing(9, 6, pad_to_aspect_ratio=True)(rgb)
AutoContrast()(rgb), Solarization(0.2)(rgb, training=False)
RandomHue(0.2)(rgb, training=False)
{ENCODINGS}
MelSpectrogram(64, 32, num_mel_bins=8, power_to_db=False)(sound)
STFTSpectrogram(frame_length=64)(Reshape((400, 1))(sound))
Conv2D(3, 3, data_format="channels_first")(image), MaxPooling2D(data_format="channels_first")(image)
ops.take_along_axis(v, ops.argsort(u), 1), ops.tril(x), ops.var(s, 1), ops.top_k(v, 2)
ops.std(v, 1)
"""

IN_KERAS_2 = """
LocallyConnected1D(3, 2)(x), LocallyConnected2D(2, 3)(image), ThresholdedReLU(0.5)(v)
AlphaDropout(0.5)(v), TimeDistributed(Dense(3))(s), TimeDistributed(Conv2D(2, 3))(volume)
"""

# What must be left to run, as with an ONNX export.
FUSED = {
    'Dense(3, "softmax")(Dense(16, "relu")(BatchNormalization()(Dense(16)(v))))': "MatMul Softmax",
    'Activation("relu")(BatchNormalization()(Conv2D(8, 3)(image)))': "Conv",
    'Dense(4, "gelu")(Dense(16, "swish")(Dense(16, "hard_sigmoid")(s)))': "MatMul",
    "Dense(4)(LayerNormalization()(s))": "LayerNormalization MatMul",
    "Dense(4)(LayerNormalization(epsilon=1e-6)(s))": "LayerNormalization MatMul",
    'Conv2D(8, 3, padding="same", dilation_rate=(2, 3), activation="relu")(image)': "Conv",
    'DepthwiseConv2D(3, padding="same", dilation_rate=2, activation="relu")(image)': "Conv",
    'Conv1D(8, 3, padding="causal", dilation_rate=4, activation="relu")(x)': "Conv",
    "MaxPooling2D(3, 2)(ZeroPadding2D()(Conv2D(8, 1, activation='relu')(image)))": "Conv MaxPool",
    "MultiHeadAttention(2, 4)(x, s)": "MatMul FusedAttention",
}

# These also compute a mask.
ATTENTIONS = [
    "MultiHeadAttention(2, 4)(s, s, use_causal_mask=True)",
    "MultiHeadAttention(2, 4)(*[Embedding(5, 8, 'he_normal', mask_zero=True)(ids)] * 2)",
    "MultiHeadAttention(2, 4, dropout=0.1)(*[Embedding(5, 8, mask_zero=True)(ids)] * 2)",
    "Attention()([x, s])",
]


def layers(folder, library_name, text):
    library = LIBRARIES[library_name]
    names = [name for name in INPUTS if re.search(rf"(?<![\w.\"']){name}(?![\w=\"'])", text)]

    def build(*given):
        scope = vars(library.layers) | dict(zip(names, given, strict=True))
        return keras.tree.flatten(eval(text, scope | {"ops": keras.ops}))

    return saved.save_keras(folder, build, *(INPUTS[name] for name in names), library=library)


def cases(library, text):
    return [(library, line) for line in text.strip().splitlines()]


@pytest.mark.parametrize(
    "library, text",
    cases("keras3", IN_BOTH + IN_KERAS_3[1:]) + cases("keras2", IN_BOTH + IN_KERAS_2[1:]),
)
def test_layers(library, text):
    check(layers, library, text)


def test_augmentation_that_is_left_on_is_refused():
    path, _, _ = saved.written(layers, "keras3", "RandomFlip()(rgb)")
    assert "save the model with training=False" in harness.run("inspect", path, status=1).stdout


def test_keras_2_checks_the_categories_of_all_rows_together():
    check(layers, "keras2", ENCODINGS, merged=False)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("text", FUSED)
def test_fusion(library, text):
    assert set(check(layers, library, text).operators) - {"Strips"} <= set(FUSED[text].split())


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("text", ATTENTIONS)
def test_attention_is_fused(library, text):
    assert "FusedAttention" in check(layers, library, text).operators
