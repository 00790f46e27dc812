"""Layers, each with inputs. `Case.build` makes one from pullback_nn or from torch.nn."""

import numpy as np

rng = np.random.default_rng(0)


def real(*shape):
    return rng.normal(size=shape)


def share(*shape):
    return rng.uniform(0.1, 0.9, shape)


class Case:
    def __init__(self, name, *args, **kwargs):
        self.name, self.args, self.kwargs = name, args, kwargs

    def on(self, *inputs, training=True, **options):
        self.inputs, self.training, self.options = inputs, training, options
        return self

    def build(self, nn, convert):
        layer = getattr(nn, self.name)(*self.args, **mapped(convert, self.kwargs))
        return layer.train(self.training)

    def __repr__(self):
        return self.name


def mapped(function, tree):
    if isinstance(tree, dict):
        return {key: mapped(function, x) for key, x in tree.items()}
    if isinstance(tree, tuple):
        return tuple(mapped(function, x) for x in tree)
    return function(tree) if hasattr(tree, "shape") else tree


def leaves(tree):
    found = []
    mapped(found.append, tree)
    return found


KINKS = np.array([[-2.0, -1.0, 0.0, 0.3], [1.0, 6.0, 7.0, 30.0]])
CLASSES = np.array([0, 2, 1, 2])
HIDDEN = np.triu(np.ones((3, 4), bool), 2)
PADDING = np.array([[False, False, False, True], [False, False, True, True]])
ACTIVATIONS = "ReLU ReLU6 SiLU Mish Sigmoid LogSigmoid Tanh LeakyReLU Hardtanh GELU Softplus GLU"

# fmt: off
CASES = [
    Case("Linear", 3, 4).on(real(2, 5, 3)),
    Case("Linear", 3, 1, bias=False).on(real(3)),
    Case("Embedding", 5, 3, padding_idx=-1).on(np.array([[0, 4, 2], [2, 2, 1]])),
    Case("Embedding", 5, 3).on(np.array([0, 4, 4])),
    Case("Flatten").on(real(2, 3, 2)),
    Case("Unflatten", 1, (2, -1)).on(real(2, 6)),
    Case("Dropout").on(real(2, 3), training=False),
    Case("Conv1d", 2, 3, 3).on(real(2, 2, 7)),
    Case("Conv1d", 4, 6, 2, stride=2, padding=3, dilation=3, groups=2).on(real(4, 9)),
    Case("Conv1d", 2, 2, 3, padding=2, padding_mode="circular").on(real(2, 2, 5)),
    Case("Conv2d", 1, 4, 3, padding=1).on(real(2, 1, 4, 5)),
    Case("Conv2d", 4, 2, (2, 3), (2, 1), (1, 2), (1, 2), groups=2).on(real(2, 4, 5, 6)),
    Case("Conv2d", 3, 3, 3, padding="same", groups=3, bias=False).on(real(3, 4, 4)),
    Case("Conv2d", 2, 3, 2, padding="same", padding_mode="reflect").on(real(1, 2, 4, 4)),
    Case("Conv2d", 2, 3, 1, stride=2, padding=1, padding_mode="replicate").on(real(2, 2, 3, 4)),
    Case("Conv3d", 2, 4, (2, 1, 3), (1, 2, 1), 1, groups=2).on(real(2, 2, 3, 3, 2)),
    Case("ConvTranspose1d", 2, 3, 3, 3, 1).on(real(2, 4), output_size=[12]),
    Case("ConvTranspose2d", 4, 6, (2, 3), 2, 1, (0, 1), 2, dilation=(2, 1)).on(real(2, 4, 3, 2)),
    Case("ConvTranspose3d", 2, 1, 2, (1, 1, 2), bias=False).on(real(1, 2, 2, 3, 2)),
    Case("MaxPool1d", 3, 2, 1, 2, ceil_mode=True).on(real(2, 10)),
    Case("MaxPool2d", 2).on(rng.integers(0, 2, (2, 2, 5, 4)).astype(float)),
    Case("MaxPool2d", (3, 2), 2, 1, ceil_mode=True).on(real(1, 2, 6, 5)),
    Case("AvgPool1d", 3, 2, 1, ceil_mode=True).on(real(2, 2, 8)),
    Case("AvgPool2d", 2).on(real(2, 5, 4)),
    Case("AvgPool2d", 3, 2, (1, 0), True, False).on(real(2, 2, 6, 6)),
    Case("AdaptiveAvgPool1d", 3).on(real(2, 2, 7)),
    Case("AdaptiveAvgPool2d", (None, 2)).on(real(2, 2, 3, 4)),
    Case("BatchNorm1d", 3).on(real(5, 3)),
    Case("BatchNorm1d", 3, momentum=None, affine=False).on(real(2, 3, 4)),
    Case("BatchNorm2d", 2).on(real(2, 2, 3, 3)),
    Case("BatchNorm2d", 2).on(real(2, 2, 3, 3), training=False),
    Case("BatchNorm2d", 2, track_running_stats=False).on(real(2, 2, 3, 3), training=False),
    Case("LayerNorm", (3, 2)).on(real(2, 3, 2)),
    Case("LayerNorm", 4, bias=False).on(real(2, 4)),
    Case("RMSNorm", 4).on(real(2, 4)),
    Case("GroupNorm", 2, 4).on(real(2, 4, 3)),
    Case("RNN", 2, 3, 2, "relu", bias=False).on(real(3, 2)),
    Case("RNN", 2, 3, bidirectional=True).on(real(3, 2, 2), real(2, 2, 3)),
    Case("GRU", 2, 3, 2, batch_first=True, bidirectional=True).on(real(3, 2, 2), real(4, 3, 3)),
    Case("LSTM", 2, 3).on(real(3, 2, 2)),
    Case("LSTM", 2, 3, 2, bidirectional=True).on(real(2, 2), (real(4, 3), real(4, 3))),
    Case("RNNCell", 2, 3).on(real(2)),
    Case("GRUCell", 2, 3).on(real(4, 2), real(4, 3)),
    Case("LSTMCell", 2, 3).on(real(4, 2), (real(4, 3), real(4, 3))),
    Case("MultiheadAttention", 4, 2).on(*[real(3, 2, 4)] * 3),
    Case("MultiheadAttention", 4, 2, kdim=3, vdim=2, batch_first=True).on(
        real(2, 3, 4), real(2, 4, 3), real(2, 4, 2), attn_mask=HIDDEN, key_padding_mask=PADDING
    ),
    Case("MultiheadAttention", 4, 2, bias=False).on(
        real(3, 4), real(5, 4), real(5, 4), attn_mask=real(2, 3, 5), average_attn_weights=False
    ),
    *(Case(name).on(KINKS) for name in ACTIVATIONS.split()),
    Case("Hardswish").on(KINKS),
    Case("ELU", 0.5).on(real(2, 3)),
    Case("GELU", "tanh").on(KINKS),
    Case("Softmax", 0).on(real(2, 3)),
    Case("LogSoftmax", -1).on(real(2, 3)),
    Case("MSELoss").on(real(2, 3), real(2, 3)),
    Case("L1Loss", reduction="sum").on(real(2, 3), real(2, 3)),
    Case("HuberLoss", "none", 0.7).on(real(2, 3), real(2, 3)),
    Case("SmoothL1Loss", beta=0.7).on(real(2, 3), real(2, 3)),
    Case("KLDivLoss", reduction="batchmean").on(real(2, 3), share(2, 3)),
    Case("KLDivLoss", reduction="sum", log_target=True).on(real(2, 3), real(2, 3)),
    Case("BCELoss", weight=share(3)).on(share(2, 3), target=share(2, 3)),
    Case("BCEWithLogitsLoss", pos_weight=share(4)).on(KINKS, target=share(2, 4)),
    Case("NLLLoss", weight=share(3), ignore_index=1).on(real(4, 3), CLASSES),
    Case("CrossEntropyLoss").on(real(4, 3), np.array([0, -100, 1, 2])),
    Case("CrossEntropyLoss", reduction="none").on(real(2, 3, 2), CLASSES.reshape(2, 2)),
    Case("CrossEntropyLoss", weight=share(3), ignore_index=0, label_smoothing=0.2).on(
        real(4, 3), CLASSES
    ),
    Case("CrossEntropyLoss", weight=share(3), label_smoothing=0.2).on(real(4, 3), share(4, 3)),
    Case("CrossEntropyLoss").on(real(3), np.array(1)),
    Case("MaxPool3d", 2, 1).on(real(1, 2, 3, 2, 3)),
    Case("AvgPool3d", 2, padding=1).on(real(2, 3, 2, 3)),
    Case("AdaptiveAvgPool3d", (1, 2, None)).on(real(1, 2, 2, 3, 2)),
    Case("AdaptiveMaxPool2d", (2, 1)).on(rng.integers(0, 2, (2, 2, 5, 4)).astype(float)),
    Case("AdaptiveMaxPool2d", 2).on(real(2, 3, 4)),
    Case("BatchNorm3d", 2).on(real(2, 2, 1, 2, 2)),
    Case("InstanceNorm1d", 2, track_running_stats=True).on(real(2, 2, 4), training=False),
    Case("InstanceNorm2d", 2, affine=True, track_running_stats=True).on(real(2, 2, 3, 2)),
    Case("InstanceNorm3d", 2).on(real(2, 2, 2, 2)),
    Case("Upsample", (5, 3), mode="bicubic").on(real(1, 2, 3, 4)),
    Case("UpsamplingNearest2d", scale_factor=2).on(real(2, 2, 2, 3)),
    Case("UpsamplingBilinear2d", scale_factor=1.5).on(real(2, 2, 2, 3)),
    Case("PixelShuffle", 2).on(real(2, 8, 1, 3)),
    Case("PixelUnshuffle", 2).on(real(2, 2, 4)),
    Case("ConstantPad1d", (2, -1), 0.5).on(real(2, 3)),
    Case("ZeroPad2d", (1, 0, 0, 2)).on(real(1, 2, 2, 3)),
    Case("ReflectionPad2d", 2).on(real(1, 2, 3, 3)),
    Case("ReplicationPad3d", 1).on(real(1, 2, 1, 2)),
    Case("CircularPad1d", (1, 3)).on(real(2, 2, 3)),
    Case("PReLU", 3).on(real(2, 3, 2)),
    Case("TransformerEncoderLayer", 4, 2, 3, 0.0, "gelu", norm_first=True, bias=False).on(
        real(4, 2, 4), src_key_padding_mask=PADDING
    ),
    Case("TransformerDecoderLayer", 4, 1, 3, 0.0).on(real(3, 4), real(4, 4), memory_mask=HIDDEN),
    Case("SELU").on(real(2, 3)),
]
# fmt: on
