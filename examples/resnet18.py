"""Load the published ResNet-18, classify a photograph, and plot the pixels that decided it.

    python examples/resnet18.py [--model NAME_OR_FOLDER] [--plot resnet18.png]

It needs `pip install huggingface_hub`, and the first run downloads 47 MB from Hugging Face. Modules
carry the names that timm and torchvision give them, so the folder loads as it is.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from huggingface_hub import snapshot_download
from sklearn.datasets import load_sample_image

import pullback as pb
import pullback_nn as nn
from pullback_nn import functional as F

MODEL = "timm/resnet18.a1_in1k"
MEAN, DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x):
        hidden = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(hidden)) + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self):
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(64, width // 2), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def fetch(source=MODEL):
    if Path(source).is_dir():
        return source
    return snapshot_download(source, allow_patterns="*.safetensors*")


def load(folder):
    model = ResNet18()
    model.load_state_dict(nn.load(folder))
    return model.eval().requires_grad_(False)


def photograph():
    """scikit-learn's temple at half its size, with values from 0 to 1."""
    return load_sample_image("china.jpg")[::2, :448:2].astype(np.float32) / 255


def logits(model, image):
    return model(pb.moveaxis((image - MEAN) / DEVIATION, 2, 0)[None])[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--plot", default="resnet18.png")
    options = parser.parse_args()

    model, image = load(fetch(options.model)), photograph()
    odds = F.softmax(logits(model, image), 0)
    best = int(odds.argmax())
    print(f"ImageNet class {best}, with probability {float(odds[best]):.2f}")

    saliency = abs(pb.grad(lambda image: logits(model, image)[best])(image)).max(2)
    figure, axes = plt.subplots(1, 2, figsize=(7, 3.5), layout="constrained")
    for axis, values, title in zip(
        axes, (image, saliency.numpy()), ("Input", "Gradient"), strict=True
    ):
        axis.imshow(values)
        axis.set(title=title, xticks=[], yticks=[])
    figure.savefig(options.plot)


if __name__ == "__main__":
    main()
