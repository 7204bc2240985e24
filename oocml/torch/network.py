"""A module in training, and the snapshot of it that is copied and pickled."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from oocml.learners.models.torch_random import RandomStream, unlocked_work, wait_for_unlocked_work
from oocml.loading.devices import is_available
from oocml.sources.batches import Batch
from oocml.torch.copying import after_pickling, copy_module, copy_to_host, for_pickling
from oocml.torch.forward import Forward
from oocml.torch.inputs import Inputs
from oocml.torch.objectives import Objective
from oocml.torch.schedules import advance, build_scheduler, unit_of

_VERSION = 2
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_n_compiled = 0
_SHAPES_A_MODEL = 8  # as many as torch compiles of one function by default


@dataclass(frozen=True)
class Snapshot:
    """The state from which training can go on. It lies on the host, so it loads on any machine.

    An optimizer does not survive pickling whole, so it is built again and given its state.
    """

    parts: nn.ModuleDict  # "module" and "objective"
    make_optimizer: Callable[..., torch.optim.Optimizer]
    make_scheduler: Callable[..., Any] | None
    amp: bool | str
    compile: bool | Mapping[str, Any]
    device: torch.device
    random: RandomStream
    states: Mapping[str, Any] = field(default_factory=dict)
    version: int = _VERSION
    max_grad_norm: float | None = None
    accumulate: int = 1
    param_groups: Callable[[nn.Module], Any] | None = None
    scheduler_step: str | None = None
    epochs: int | None = None  # of all training, if that is known


@dataclass
class MeanLoss:
    """A mean that is summed on the device, so that only reading it waits for the device."""

    total: Tensor | float = 0.0
    rows: int = 0

    def add(self, total: Tensor | float, rows: int) -> None:
        self.total, self.rows = self.total + total, self.rows + rows

    def __float__(self) -> float:
        return float(self.total) / self.rows if self.rows else float("nan")


class Network:
    """A module with its optimizer, built from a snapshot. It uses the CPU if its device is gone."""

    scheduler: Any = None
    scheduler_step: str | None = None

    def __init__(self, start: Snapshot) -> None:
        if start.version > _VERSION:
            raise ValueError(
                f"This release reads torch models up to version {_VERSION}; got version "
                f"{start.version}. Upgrade oocml."
            )
        self.device = start.device if is_available(start.device) else torch.device("cpu")
        self.random = copy.deepcopy(start.random)
        self.parts = after_pickling(copy_module(start.parts)).to(self.device).eval()
        self.settings = replace(
            start, parts=nn.ModuleDict(), states={}, device=self.device, version=_VERSION
        )
        self.module: nn.Module = self.parts["module"]
        self.objective: Objective = self.parts["objective"]  # type: ignore[assignment]
        self.forward = Forward(self.module)
        self.half = _half_precision(start.amp, self.device)
        self.scaler = _gradient_scaler(self.half, self.device)
        self.compiled = _compile(self.module, start.compile) if start.compile else None
        self.pending: list[float] = []  # each step's share of an update that is yet to be made
        self.full_step: int | None = None
        self.updates_in_turn: bool | None = None  # not known until the first step was watched
        self.last_loss, self.epoch_loss = MeanLoss(), MeanLoss()
        if start.states:
            self._restore(copy.deepcopy(start.states))

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        """The optimizer. It is made after the first forward pass, which shapes lazy parameters."""
        settings = self.settings
        optimizer = settings.make_optimizer(self._parameters())
        if (factory := settings.make_scheduler) is not None:
            scheduler = build_scheduler(factory, optimizer)
            unit = unit_of(scheduler, factory, settings.scheduler_step, settings.epochs)
            self.scheduler, self.scheduler_step = scheduler, unit
        return optimizer

    def _parameters(self) -> Any:
        """What the optimizer is given: all parameters, or the user's groups and the loss's own."""
        if self.settings.param_groups is None:
            return self.parts.parameters()
        groups = list(self.settings.param_groups(self.module))
        if not (groups and isinstance(groups[0], Mapping)):
            groups = [{"params": groups}]
        own = {id(each) for each in self.module.parameters()}
        for group in groups:
            given = group["params"]
            group["params"] = [given] if isinstance(given, Tensor) else list(given)
            unnamed = (each[1] if isinstance(each, tuple) else each for each in group["params"])
            if not own.issuperset(map(id, unnamed)):
                raise ValueError(
                    "optimizer__params must return parameters of the module that it is given, "
                    "which is this model's own copy, but it returned others. Take them from its "
                    "argument."
                )
        of_loss = list(self.objective.parameters())
        return [*groups, {"params": of_loss}] if of_loss else groups

    def _trained(self) -> list[Tensor]:
        return [each for group in self.optimizer.param_groups for each in group["params"]]

    def snapshot(self) -> Snapshot:
        random, parts = copy.deepcopy(self.random), for_pickling(copy_module(self.parts).cpu())
        if "optimizer" not in vars(self):
            return replace(self.settings, parts=parts, random=random)
        states = {
            "scheduler": self.scheduler and self.scheduler.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "losses": [(each.total, each.rows) for each in (self.last_loss, self.epoch_loss)],
            "steps": (self.full_step, self.updates_in_turn),
            "fields": list(self.forward.fields),
            "pending": list(self.pending),
            "gradients": [each.grad for each in self._trained()] if self.pending else [],
        }
        return replace(self.settings, parts=parts, random=random, states=copy_to_host(states))

    def _restore(self, states: Mapping[str, Any]) -> None:
        optimizer = self.optimizer
        if self.scheduler is not None:
            self.scheduler.load_state_dict(states["scheduler"])
        optimizer.load_state_dict(states["optimizer"])
        if states["scaler"]:
            self.scaler.load_state_dict(states["scaler"])
        self.last_loss, self.epoch_loss = (MeanLoss(*each) for each in states["losses"])
        self.full_step, self.updates_in_turn = states["steps"]
        self.pending, self.forward.fields = states.get("pending", []), states.get("fields", [])
        for parameter, gradient in zip(self._trained(), states.get("gradients", ()), strict=False):
            parameter.grad = None if gradient is None else gradient.to(parameter.device)

    def learn(
        self, X: Inputs, target: Tensor, weights: Tensor | None, size: int, augment: Any
    ) -> None:
        """Train on the rows in order, in steps of `size` rows."""
        losses = MeanLoss()
        self.full_step = self.full_step or min(size, len(X))
        self.parts.train()
        try:
            for start in range(0, len(X), size):
                rows = slice(start, start + size)
                y = target[rows]
                if len(y) == 1 and size > 1:  # one row has no variance: use the running one
                    for layer in self.module.modules():
                        if isinstance(layer, _BATCH_NORMS):
                            layer.eval()
                features = self.forward.tensors(X, rows)
                own_weights = None if weights is None else weights[rows]
                loss = self._step(features, y, own_weights, augment, size)
                losses.add(loss.detach().float() * len(y), len(y))
        finally:
            self.parts.eval()
            if not self.pending:
                self.parts.zero_grad()  # frees the gradients, of which many models would hold a set
        self.last_loss = losses
        self.epoch_loss.add(losses.total, losses.rows)

    def _step(self, X: Batch, y: Tensor, weights: Tensor | None, augment: Any, size: int) -> Tensor:
        """Take one step, of at most `size` rows."""
        # A short step runs eagerly, so that its shape costs no compilation.
        is_full = len(y) == self.full_step
        module = self.compiled if self.compiled is not None and is_full else self.module
        with ExitStack() as turn, ExitStack() as rest:
            rest.enter_context(self._precision(None))  # whatever the caller has set
            turn.enter_context(self.random.turn(self.device))
            if module is self.compiled:  # compiling sets flags that change optimizers on any thread
                wait_for_unlocked_work()
                rest.enter_context(_room_to_compile())
            X, y = self._augmented(X, y, augment)
            with self._precision(self.half):
                loss: Tensor = self.objective(self.forward(module, X, len(y)), y, weights)
            torch.clear_autocast_cache()  # inside the caller's autocast it would keep old weights
            if not self.pending:
                self.optimizer.zero_grad()
            if self.updates_in_turn is False:
                rest.enter_context(unlocked_work())
                turn.close()  # the rest draws no random numbers, so other models need not wait
            count = self.settings.accumulate
            is_averaged = count > 1 and not self.objective.is_summed
            fill = self.objective.divisor(y, weights) / size if is_averaged else 1.0
            self._backward(self.scaler.scale(loss / (count / fill) if is_averaged else loss))
            self.pending.append(fill)
            if len(self.pending) == count:
                self._update()
        return loss

    def _update(self) -> None:
        """Step the optimizer, with the gradient of the loss over all rows since its last step."""
        count, filled, self.pending = self.settings.accumulate, sum(self.pending), []
        if count > 1 and filled != count and not self.objective.is_summed:
            for parameter in self._trained():
                if parameter.grad is not None:
                    parameter.grad *= count / filled
        if (most := self.settings.max_grad_norm) is not None:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self._trained(), most)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.scheduler_step == "batch":
            advance(self.scheduler, self.last_loss)

    def _augmented(self, X: Batch, y: Tensor, augment: Any) -> tuple[Batch, Tensor]:
        if augment is None or not _takes_y(augment):
            return X if augment is None else augment(X), y
        changed = augment(X, self.objective.mixable(y, self.forward.dtype))
        if not (isinstance(changed, tuple | list) and len(changed) == 2):
            raise TypeError(
                f"An augment that takes X and y returns both; got {type(changed).__name__}."
            )
        return changed[0], changed[1]

    def _backward(self, loss: Any) -> None:
        if self.updates_in_turn is None:
            is_stock = type(self.optimizer).__module__.startswith("torch.optim")
            if is_stock and self.compiled is None:
                with torch.no_grad(), _RandomnessWatch() as watch:  # type: ignore[no-untyped-call]
                    loss.backward()
                self.updates_in_turn = watch.found
                return
            self.updates_in_turn = True
        loss.backward()

    def _precision(self, half: torch.dtype | None) -> AbstractContextManager[Any]:
        kind = self.device.type
        if half is None and not torch.is_autocast_enabled(kind):
            return nullcontext()
        return torch.autocast(kind, half, enabled=half is not None)

    def end_epoch(self) -> None:
        if self.pending:
            with self.random.turn(self.device):
                self.scaler.scale(torch.zeros((), device=self.device))  # a restored one is lazy
                self._update()
            self.parts.zero_grad()
        loss, self.epoch_loss = self.epoch_loss, MeanLoss()
        if self.scheduler_step == "epoch" and loss.rows:
            advance(self.scheduler, loss)

    def respond(self, X: Inputs, size: int) -> Tensor:
        """The outputs, on the host. It leaves training's random stream where it is."""
        self.parts.eval()
        steps = [slice(start, start + size) for start in range(0, len(X), size)]
        outputs = []
        with RandomStream(self.random.seed).turn(self.device), torch.no_grad():
            for rows in steps:
                features = self.forward.tensors(X, rows)
                with self._precision(None):
                    output = self.forward(self.module, features, len(range(len(X))[rows]))
                outputs.append(self.objective.shaped(output))
        return torch.cat(outputs).cpu().double()  # in float32, sure probabilities would tie at 1


class _RandomnessWatch(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Finds a backward pass that draws numbers, or recomputes, which rewinds the generator."""

    found = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.found |= torch.Tag.nondeterministic_seeded in func.tags or torch.is_grad_enabled()
        return func(*args, **(kwargs or {}))


def _half_precision(amp: bool | str, device: torch.device) -> torch.dtype | None:
    if amp is True:
        has_bfloat = device.type == "cpu" or (
            device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        )
        return torch.bfloat16 if has_bfloat else torch.float16
    return getattr(torch, amp) if amp else None


def _takes_y(augment: Any) -> bool:
    """Whether `augment` needs y as a second argument."""
    function = augment.forward if isinstance(augment, nn.Module) else augment
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:  # torch's built-in functions have no signature
        pass
    return False


def _gradient_scaler(half: torch.dtype | None, device: torch.device) -> torch.amp.GradScaler:
    if half is not None and device.type == "mps":
        _check_amp_on_mps(half, device)
    return torch.amp.GradScaler(device.type, enabled=half == torch.float16)


def _check_amp_on_mps(half: torch.dtype, device: torch.device) -> None:
    try:
        weight = torch.ones(1, device=device, requires_grad=True)
        scaler = torch.amp.GradScaler(device.type, enabled=half == torch.float16)
        with torch.autocast(device.type, half):
            scaler.scale(weight.sum()).backward()  # type: ignore[no-untyped-call]
        scaler.step(torch.optim.SGD([weight]))
    except (TypeError, RuntimeError) as error:
        raise ValueError(
            f"torch {torch.__version__} cannot train in {half} on MPS ({error}). Use amp=False, or "
            "upgrade torch."
        ) from error


def _room_to_compile() -> AbstractContextManager[Any]:
    """Raise torch's limit on compiled shapes, which all modules of one class share."""
    config, needed = torch._dynamo.config, _SHAPES_A_MODEL * _n_compiled
    limits = ("cache_size_limit", "accumulated_cache_size_limit")
    patch: AbstractContextManager[Any] = config.patch(
        {n: max(getattr(config, n), needed) for n in limits}
    )
    return patch


def _compile(module: nn.Module, options: Any) -> Callable[..., Any]:
    global _n_compiled
    _n_compiled += 1
    # With torch's own random numbers, dropout is the same whether or not a step was compiled.
    usual = {"options": {"fallback_random": True}}
    options = {"dynamic": False, **(usual if options is True else options)}
    compiled: Callable[..., Any] = torch.compile(module, **options)
    return compiled
