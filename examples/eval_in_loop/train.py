# SPDX-License-Identifier: Apache-2.0
"""Fine-tunes an image classifier, and checks its accuracy on the test set every few steps.

With the check, training takes three to four times as long as without.
"""

import argparse
import contextlib
import itertools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

CLASSES = 10
BATCH_SIZE = 16
CHANNELS = 320


class Photos(Dataset[tuple[Tensor, int]]):
    """Stands in for a folder of photographs, each resized and normalised when it is read."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.originals = torch.randint(256, (CLASSES, 3, 256, 256), dtype=torch.uint8)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        label = index % CLASSES
        image = self.originals[label].float().unsqueeze(0)
        image = nn.functional.interpolate(image, size=(224, 224), mode="bilinear")[0]
        return (image / 255 - 0.45) / 0.225, label


def build_model() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, CHANNELS, kernel_size=4, stride=4)]
    for _ in range(3):
        layers += [nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False)]
        layers += [nn.BatchNorm2d(CHANNELS), nn.ReLU()]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(CHANNELS, CLASSES)]
    return nn.Sequential(*layers, *head)


def epochs(loader: DataLoader) -> Iterator[list[Tensor]]:
    while True:
        yield from loader


@torch.no_grad()
def validate(model: nn.Module, loader: DataLoader) -> float:
    model.eval()
    correct = total = 0
    for images, labels in loader:
        images, labels = images.cuda(), labels.cuda()
        predictions = model(images).argmax(dim=1)
        correct += (predictions == labels).sum().item()
        total += len(labels)
    model.train()
    return correct / total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="default: until interrupted")
    parser.add_argument("--fix", action="store_true", help="validate less often, with workers")
    args = parser.parse_args()

    validate_every, test_workers = (100, 2) if args.fix else (5, 0)
    train_loader = DataLoader(
        Photos(50_000), BATCH_SIZE, shuffle=True, num_workers=2, pin_memory=True
    )
    test_loader = DataLoader(Photos(320), BATCH_SIZE, num_workers=test_workers)
    model = build_model().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    batches = itertools.islice(epochs(train_loader), args.steps)
    for step, (images, labels) in enumerate(batches, start=1):
        images, labels = images.cuda(), labels.cuda()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()

        if step % 5 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
        if step % validate_every == 0:
            accuracy = validate(model, test_loader)
            print(f"accuracy {accuracy:.1%}", flush=True)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
