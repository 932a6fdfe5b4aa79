"""ResNet18's training, with cuDNN choosing each convolution's algorithm by timing it."""

import steps
import torch
import torchvision

settings = steps.options(__doc__, batch=128)
torch.manual_seed(0)
torch.backends.cudnn.benchmark = True
model = torchvision.models.resnet18().to("cuda")
optimizer = torch.optim.SGD(model.parameters(), 1e-3)


def step():
    images = torch.randn(settings.batch, 3, 224, 224, device="cuda")
    labels = torch.randint(1000, (settings.batch,), device="cuda")
    loss = torch.nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


steps.run(step, settings)
