"""VGG19 training as a side task."""

from collections.abc import Sequence

from torch import nn

from freeride_workloads import networks, runner
from freeride_workloads.classifier import Classifier


class VGG19(Classifier):
    """Train VGG19 to classify images."""

    name = "vgg19"

    def build_network(self, classes: int) -> nn.Module:
        return networks.vgg19(classes, self.full_size)


def main(argv: Sequence[str] | None = None) -> None:
    runner.run(VGG19, argv)


if __name__ == "__main__":
    main()
