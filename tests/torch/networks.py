"""Modules for the torch tests, and the hand-written loop that they are compared with."""

import pytest
import torch
from torch import nn


@pytest.fixture(autouse=True)
def one_thread():
    """As in a scan, since the number of threads may change rounding."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def mlp(width=8, outputs=3, hidden=16, dropout=0.3):
    return nn.Sequential(
        nn.Linear(width, hidden),
        nn.BatchNorm1d(hidden),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(hidden, outputs),
    )


def jitter(X):
    return X.add_(0.1 * torch.randn_like(X))


def hand_loop(
    build,
    epochs,
    *,
    seed=0,
    step=128,
    loss=nn.functional.cross_entropy,
    optimizer=torch.optim.Adam,
    scheduler=None,
    augment=None,
    half=None,
):
    """`epochs` holds, for each epoch, its batches of (X, y)."""
    torch.manual_seed(seed)
    module = build()
    optimizer = optimizer(module.parameters())
    scheduler = scheduler and scheduler(optimizer)
    scaler = torch.amp.GradScaler("cpu", enabled=half == torch.float16)
    for batches in epochs:
        for X, y in batches:
            X, y = torch.tensor(X, dtype=torch.float32), torch.tensor(y)
            for rows, target in zip(X.split(step), y.split(step), strict=True):
                rows = augment(rows.clone()) if augment else rows.clone()
                optimizer.zero_grad()
                with torch.autocast("cpu", half, enabled=half is not None):
                    value = loss(module(rows), target)
                scaler.scale(value).backward()
                scaler.step(optimizer)
                scaler.update()
        if scheduler:
            scheduler.step()
    return module.eval()


def assert_same_weights(module, expected, tolerance=0):
    torch.testing.assert_close(
        module.state_dict(), expected.state_dict(), rtol=tolerance, atol=tolerance
    )
