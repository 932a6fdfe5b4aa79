"""ResNet50 training as a side task."""

from collections.abc import Sequence

from torch import nn

from freeride_workloads import networks, runner
from freeride_workloads.classifier import Classifier


class ResNet50(Classifier):
    """Train ResNet50 to classify images."""

    name = "resnet50"

    def build_network(self, classes: int) -> nn.Module:
        return networks.resnet50(classes, self.full_size)


def main(argv: Sequence[str] | None = None) -> None:
    runner.run(ResNet50, argv)


if __name__ == "__main__":
    main()
