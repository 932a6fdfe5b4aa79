"""ResNet18 training as a side task."""

from collections.abc import Sequence

from torch import nn

from freeride_workloads import networks, runner
from freeride_workloads.classifier import Classifier


class ResNet18(Classifier):
    """Train ResNet18 to classify images."""

    name = "resnet18"

    def build_network(self, classes: int) -> nn.Module:
        return networks.resnet18(classes, self.full_size)


def main(argv: Sequence[str] | None = None) -> None:
    runner.run(ResNet18, argv)


if __name__ == "__main__":
    main()
