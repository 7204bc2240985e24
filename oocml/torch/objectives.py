"""Matching a module's output to the target, and the loss between them."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_OF_CLASSES = (functional.cross_entropy, functional.nll_loss)


class Objective(nn.Module):
    """The loss of a model. It is a module, so that any weights of the loss move and are saved."""

    def __init__(self, loss: Any) -> None:
        super().__init__()
        self.loss = loss() if isinstance(loss, type) else copy.deepcopy(loss)

    @property
    def is_summed(self) -> bool:
        """Whether the loss is a sum over rows rather than their mean."""
        return bool(self._option("reduction") == "sum")

    def _option(self, name: str) -> Any:
        keywords = self.loss.keywords if isinstance(self.loss, partial) else {}
        return keywords.get(name, getattr(self.loss, name, None))

    def divisor(self, target: Tensor, weights: Tensor | None) -> float:
        """What the loss of these rows is divided by, if it is a mean."""
        return len(target)

    def shaped(self, output: Tensor) -> Tensor:
        """Reshape the output for the loss and for predictions, or raise if it does not fit."""
        raise NotImplementedError

    def usual_loss(self, output: Tensor) -> Callable[..., Tensor]:
        raise NotImplementedError

    def typed(self, target: Tensor, output: Tensor) -> Tensor:
        return target.to(torch.promote_types(output.dtype, torch.float32), copy=True)

    def mixable(self, target: Tensor, dtype: torch.dtype) -> Tensor:
        """A copy of the target in which rows can be averaged."""
        return target.to(dtype, copy=True)

    def forward(self, output: Tensor, target: Tensor, weights: Tensor | None) -> Tensor:
        output = self.shaped(output)
        loss = self.usual_loss(output) if self.loss is None else self.loss
        target = self.typed(target, output)
        if weights is None:
            losses: Tensor = loss(output, target)
            return losses.mean() if losses.ndim else losses
        losses = _unreduced(loss)(output, target)
        if losses.shape[:1] != weights.shape:
            raise ValueError(
                f"sample_weight needs a loss for each row, but {loss!r:.80} gave the shape "
                f"{tuple(losses.shape)} for {len(weights)} rows. Let it return them unreduced."
            )
        weighted = losses.reshape(len(weights), -1) * weights.to(losses.dtype)[:, None]
        reduce = torch.sum if self.is_summed else torch.mean
        return reduce(weighted)


def _unreduced(loss: Any) -> Any:
    if hasattr(loss, "reduction"):
        loss = copy.copy(loss)
        loss.reduction = "none"
    elif (
        inspect.isfunction(loss) or isinstance(loss, partial)
    ) and "reduction" in inspect.signature(loss).parameters:
        return lambda output, target: loss(output, target, reduction="none")
    return loss


class Classes(Objective):
    """One class a row: a logit for each class, or for two classes one logit in all."""

    def __init__(self, loss: Any, n_classes: int) -> None:
        super().__init__(loss)
        self.n_classes = n_classes

    def divisor(self, target: Tensor, weights: Tensor | None) -> float:
        """torch's losses of class numbers divide by the rows' class weights, if they have any."""
        loss, by_class = getattr(self.loss, "func", self.loss), self._option("weight")
        is_of_classes = isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss) or loss in _OF_CLASSES
        is_mean = weights is None and self._option("reduction") in (None, "mean")
        if is_of_classes and is_mean and by_class is not None and target.ndim == 1:
            return float(by_class[target].sum())
        return len(target)

    def shaped(self, output: Tensor) -> Tensor:
        if self.n_classes == 2 and output.shape[1:] in ((), (1,)):
            return output.reshape(-1)
        if output.shape[1:] != (self.n_classes,):
            raise ValueError(
                f"The module must give a logit for each of the {self.n_classes} classes, but its "
                f"output has the shape {tuple(output.shape)}. End it with nn.Linear(..., "
                f"{self.n_classes})."
            )
        return output

    def usual_loss(self, output: Tensor) -> Callable[..., Tensor]:
        if output.ndim == 1:
            return functional.binary_cross_entropy_with_logits
        return functional.cross_entropy

    def typed(self, target: Tensor, output: Tensor) -> Tensor:
        if output.ndim > 1:
            return target.clone()
        return super().typed(target[:, 1] if target.ndim == 2 else target, output)

    def mixable(self, target: Tensor, dtype: torch.dtype) -> Tensor:
        return functional.one_hot(target, self.n_classes).to(dtype)


class Values(Objective):
    """Numbers for each row. The output takes y's shape, so that nothing is ever broadcast."""

    def __init__(self, loss: Any, shape: tuple[int, ...]) -> None:
        super().__init__(loss)
        self.shape = shape

    def shaped(self, output: Tensor) -> Tensor:
        given, wanted = ([n for n in shape if n != 1] for shape in (output.shape[1:], self.shape))
        if given != wanted and given != [math.prod(wanted)]:
            if self.takes_any_shape():
                return output
            raise ValueError(
                f"The module must give a value for each of y's, which has the shape "
                f"{(len(output), *self.shape)}, but its output has {tuple(output.shape)}. End it "
                f"with nn.Linear(..., {math.prod(wanted)})."
            )
        return output.reshape(len(output), *self.shape)

    def takes_any_shape(self) -> bool:
        """Whether the loss is the user's own, which may take, say, a mean and a variance."""
        loss = getattr(self.loss, "func", self.loss)
        return loss is not None and not str(getattr(loss, "__module__", "")).startswith("torch.")

    def usual_loss(self, output: Tensor) -> Callable[..., Tensor]:
        return functional.mse_loss


class Multilabel(Values):
    """Any number of labels a row: a logit for each."""

    tag = "Labels"

    def takes_any_shape(self) -> bool:
        return False

    def usual_loss(self, output: Tensor) -> Callable[..., Tensor]:
        return functional.binary_cross_entropy_with_logits
