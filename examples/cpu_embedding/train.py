# SPDX-License-Identifier: Apache-2.0
"""Trains a convolutional text classifier over a large vocabulary.

The backward pass is slow, although the convolutions and the classifier are on the GPU.
"""

import argparse
import contextlib
import itertools

import torch
from torch import Tensor, nn

VOCABULARY = 200_000
DIMENSIONS = 128
FILTERS = 100
CLASSES = 5
BATCH_SIZE = 16
WORDS = 200


class TextCnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, DIMENSIONS)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(DIMENSIONS, FILTERS, width) for width in (3, 4, 5)
        ).cuda()
        self.classifier = nn.Linear(3 * FILTERS, CLASSES).cuda()

    def forward(self, words: Tensor) -> Tensor:
        vectors = self.embedding(words)
        vectors = vectors.cuda().transpose(1, 2)
        features = [convolve(vectors).relu().amax(dim=2) for convolve in self.convolutions]
        return self.classifier(torch.cat(features, dim=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="default: until interrupted")
    parser.add_argument("--fix", action="store_true", help="put the embedding on the GPU too")
    args = parser.parse_args()

    model = TextCnn()
    texts = torch.randint(VOCABULARY, (64, BATCH_SIZE, WORDS))
    labels = (texts[:, :, 0] % CLASSES).cuda()
    if args.fix:
        model.cuda()
        texts = texts.cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    batches = itertools.islice(itertools.cycle(zip(texts, labels)), args.steps)
    for step, (words, label) in enumerate(batches, start=1):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(words), label)
        loss.backward()
        optimizer.step()
        if step == 3 or step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
