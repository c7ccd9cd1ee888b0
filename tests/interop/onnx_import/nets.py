"""Nets in PyTorch. ResNet-18 has the names of timm's, whose weights it can load."""

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        stride = width // inputs
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        projection = nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*projection) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(inputs, width), Block(width, width))
            for inputs, width in ((64, 64), (64, 128), (128, 256), (256, 512))
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def _normalized(inputs, width, size, stride=1, groups=1):
    conv = nn.Conv2d(inputs, width, size, stride, size // 2, groups=groups, bias=False)
    return conv, nn.BatchNorm2d(width)


class Bottleneck(nn.Sequential):
    def __init__(self, inputs, width, stride, expansion):
        wide = inputs * expansion
        super().__init__(
            *((*_normalized(inputs, wide, 1), nn.ReLU6()) if expansion > 1 else ()),
            *(*_normalized(wide, wide, 3, stride, wide), nn.ReLU6()),
            *_normalized(wide, width, 1),
        )
        self.is_residual = stride == 1 and inputs == width

    def forward(self, x):
        return x + super().forward(x) if self.is_residual else super().forward(x)


def mobilenet_v2():
    """Of Sandler and others (2018)."""
    layers, inputs = [*_normalized(3, 32, 3, 2), nn.ReLU6()], 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for width, count, stride in stages:
        for block in range(count):
            layers.append(Bottleneck(inputs, width, 1 if block else stride, 6 if width > 16 else 1))
            inputs = width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(1280, 1000)
    return nn.Sequential(*layers, *_normalized(inputs, 1280, 1), nn.ReLU6(), *head)


def with_statistics_of(images, net):
    """With those of a fresh BatchNorm, a deep net's output would hardly depend on its input."""
    torch.optim.swa_utils.update_bn([torch.tensor(images)], net)
    return net


class Medley(nn.Module):
    """The parts of EfficientNet, MobileNetV3, ConvNeXt, a U-Net, and a net of words."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 8, 3, 2), nn.SiLU())
        self.gate = nn.Sequential(nn.Linear(8, 2), nn.Mish(), nn.Linear(2, 8), nn.Hardsigmoid())
        self.mix = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
        self.gain = nn.Parameter(torch.rand(8))
        self.down = nn.Sequential(
            nn.AvgPool2d(3, 2, 1), nn.Hardswish(), nn.ConvTranspose2d(8, 4, 2, 2)
        )
        self.words, self.signal = nn.Embedding(5, 6), nn.Conv1d(6, 4, 3, padding="same")
        self.head = nn.Sequential(nn.Linear(12 * 16 + 4, 7), nn.GELU("tanh"), nn.BatchNorm1d(7))

    def forward(self, images, words):
        x = self.stem(images)
        x = x * self.gate(x.mean((2, 3))).view(x.size(0), -1, 1, 1).expand_as(x)
        x = x + (self.gain * self.mix(x.permute(0, 2, 3, 1))).permute(0, 3, 1, 2)
        x = torch.cat([x, self.down(x)], 1)
        masks = functional.interpolate(x, size=images.shape[2:], mode="bilinear")
        masks = masks + functional.interpolate(x, scale_factor=2)
        text = functional.adaptive_avg_pool1d(self.signal(self.words(words).transpose(1, 2)), 1)
        rows = torch.cat([x.view(x.size(0), -1), text.squeeze(-1)], 1)
        return masks.softmax(1), self.head(rows).log_softmax(1)
