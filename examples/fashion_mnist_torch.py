"""A small network on Fashion-MNIST, sorted by label and seven times the memory budget.

It finds the data as fashion_mnist.py does:  python examples/fashion_mnist_torch.py [FOLDER]
"""

import sys

from fashion_mnist import STANDARD_SPLIT, sorted_by_label
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR

import oocml

EPOCHS = 5


def network(hidden: int = 256) -> nn.Module:
    return nn.Sequential(nn.Linear(784, hidden), nn.ReLU(), nn.Dropout(0.1), nn.Linear(hidden, 10))


def accuracy(data: oocml.ObsView, shuffle: bool | None = None) -> float:
    loader = oocml.DataLoader(data, batch_size=512, memory="32MB", shuffle=shuffle)
    model = oocml.torch.TorchClassifier(
        network, lr=2e-3, batch_size=128, scheduler=CosineAnnealingLR, scheduler__T_max=EPOCHS
    )
    return oocml.cross_val_score_ooc(model, loader, cv=STANDARD_SPLIT, epochs=EPOCHS)[0]


if __name__ == "__main__":
    with sorted_by_label(*sys.argv[1:]) as data:
        print(f"accuracy, striped shuffle: {accuracy(data):.3f}")
        print(f"accuracy, file order:      {accuracy(data, shuffle=False):.3f}")
