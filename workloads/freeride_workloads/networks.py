"""torchvision's classifiers, and narrow versions of them whose step on a CPU core fits in a bubble."""

from collections.abc import Sequence

from torch import nn
from torchvision import models
from torchvision.models import resnet, vgg


def resnet18(classes: int, full_size: bool) -> nn.Module:
    if full_size:
        network: nn.Module = models.resnet18(num_classes=classes)
        return network
    return _narrow_resnet(resnet.BasicBlock, (2, 2, 2, 2), 8, classes)


def resnet50(classes: int, full_size: bool) -> nn.Module:
    if full_size:
        network: nn.Module = models.resnet50(num_classes=classes)
        return network
    return _narrow_resnet(resnet.Bottleneck, (3, 4, 6, 3), 4, classes)


def vgg19(classes: int, full_size: bool) -> nn.Module:
    if full_size:
        network: nn.Module = models.vgg19(num_classes=classes)
        return network
    layout = [layer if layer == "M" else layer // 16 for layer in vgg.cfgs["E"]]
    # Without batch normalisation, sixteen layers this narrow hardly learn.
    return nn.Sequential(vgg.make_layers(layout, batch_norm=True), *_head(layout[-2], classes))


def _narrow_resnet(
    block: type[resnet.BasicBlock | resnet.Bottleneck], depths: Sequence[int], width: int, classes: int
) -> nn.Module:
    layers: list[nn.Module] = [
        nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(),
        nn.MaxPool2d(3, stride=2, padding=1),
    ]
    channels = width
    for level, depth in enumerate(depths):
        planes = width << level
        widened = planes * block.expansion
        for index in range(depth):
            stride = 2 if level and not index else 1
            shortcut = None
            if stride != 1 or channels != widened:
                shortcut = nn.Sequential(resnet.conv1x1(channels, widened, stride), nn.BatchNorm2d(widened))
            residual = block(channels, planes, stride, shortcut)
            # Each block starts as the identity, which lets a deep network learn from small batches.
            nn.init.zeros_(getattr(residual, "bn3", residual.bn2).weight)
            layers.append(residual)
            channels = widened
    return nn.Sequential(*layers, *_head(channels, classes))


def _head(channels: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]
