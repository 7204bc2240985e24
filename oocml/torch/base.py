"""What the classifier and the regressor share: parameters, training calls and pickling."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, assert_all_finite
from torch import nn

from oocml.arguments import check_choice, check_count, draw_seed
from oocml.learners.models.neural import Neural
from oocml.learners.models.options import AutoEpochs
from oocml.learners.models.step_size import AUTO_STEP_ROWS
from oocml.learners.models.torch_random import RandomStream
from oocml.learners.models.torch_threads import torch_threads
from oocml.loading.devices import find_device, is_available, send
from oocml.sources.batches import is_record, is_tensor, to_numpy
from oocml.torch.copying import after_pickling, copy_module, for_pickling
from oocml.torch.inputs import Inputs, ToDevice, prepare
from oocml.torch.memory import advice_on_memory
from oocml.torch.network import Network, Snapshot
from oocml.torch.objectives import Objective
from oocml.torch.parts import check_call, refuse_lightning
from oocml.torch.schedules import build_scheduler, is_one_cycle, open_length, unit_of

_ROUTED = ("module__", "loss__", "optimizer__", "scheduler__")
# Pickles of earlier releases lack these, so their defaults stay out of a checkpoint's fingerprint.
_LATER_OPTIONS = ("class_weight", "max_grad_norm", "scheduler_step", "accumulate")
_STEPS_A_CALL = 64  # lets `fit` shuffle without a copy of all of X


class TorchEstimator(Neural, BaseEstimator):
    _state: Network | Snapshot | None = None
    _fold = 0  # picks from a list of devices
    _joined: tuple[Any, torch.device] | None = None  # `device`, and what it meant to the caller
    _n_steps: int | None = None  # the optimizer's steps in all of training, if that is known
    _n_epochs: int | None = None
    class_weight: Any = None
    max_grad_norm: float | None = None
    scheduler_step: str = "auto"
    accumulate: int = 1

    def __init__(
        self,
        module: nn.Module | Callable[..., nn.Module] | None = None,
        *,
        loss: Callable[..., Any] | None = None,
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        lr: float | None = None,
        scheduler: Callable[..., Any] | None = None,
        scheduler_step: Literal["auto", "batch", "epoch"] = "auto",
        batch_size: int | Literal["auto"] = "auto",
        accumulate: int = 1,
        epochs: int | Literal["auto"] = "auto",
        augment: Callable[..., Any] | None = None,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
        max_grad_norm: float | None = None,
        device: str | torch.device | Sequence[str | torch.device] = "auto",
        amp: bool | Literal["bfloat16", "float16"] = False,
        compile: bool | Mapping[str, Any] = False,  # noqa: A002
        n_threads: int | None = None,
        random_state: Any = None,
        **routed: Any,
    ) -> None:
        self.module = module
        self.loss = loss
        self.optimizer = optimizer
        self.lr = lr
        self.scheduler = scheduler
        self.scheduler_step = scheduler_step
        self.batch_size = batch_size
        self.accumulate = accumulate
        self.epochs = epochs
        self.augment = augment
        self.class_weight = class_weight
        self.max_grad_norm = max_grad_norm
        self.device = device
        self.amp = amp
        self.compile = compile
        self.n_threads = n_threads
        self.random_state = random_state
        for name in routed:
            if not name.startswith(_ROUTED):
                raise TypeError(
                    f"{type(self).__name__} has no parameter {name!r}. Those of its parts begin "
                    f"with {', '.join(_ROUTED)}, as in module__{name}."
                )
        self.__dict__.update(routed)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        routed = {name: value for name, value in vars(self).items() if name.startswith(_ROUTED)}
        return {**super().get_params(deep=False), **routed}

    def set_params(self, **params: Any) -> Self:
        routed = {name: params.pop(name) for name in list(params) if name.startswith(_ROUTED)}
        super().set_params(**params)
        self.__dict__.update(routed)
        return self

    def _options(self, part: str) -> dict[str, Any]:
        prefix = f"{part}__"
        own: dict[str, Any] = {"lr": self.lr} if part == "optimizer" and self.lr is not None else {}
        if part == "scheduler" and is_one_cycle(self.scheduler) and self.lr is not None:
            # None stands for the rate of each parameter group.
            own = {} if "max_lr" in getattr(self.scheduler, "keywords", ()) else {"max_lr": None}
        routed = (k for k in vars(self) if k.startswith(prefix) and k != "optimizer__params")
        return own | {name[len(prefix) :]: getattr(self, name) for name in routed}

    def _check_options(self) -> None:
        for name in ("module", "loss", "optimizer", "scheduler", "augment", "optimizer__params"):
            if not (getattr(self, name, None) is None or callable(getattr(self, name))):
                raise TypeError(
                    f"{name} must be a class or a function, so that each fold gets its own; got "
                    f"{getattr(self, name)!r:.80}."
                )
        module = partial(_perceptron, 1) if self.module is None else self.module
        refuse_lightning(module)
        check_call("module", module, 0, self._options("module"))
        check_call("optimizer", self.optimizer or torch.optim.Adam, 1, self._options("optimizer"))
        check_call("scheduler", self.scheduler, 1, self._scheduler_options(1, 1))
        if options := self._options("loss"):
            check_call("loss", self.loss, 0 if isinstance(self.loss, type) else 2, options)
        if self.class_weight is not None and not is_classifier(self):
            raise ValueError("A regressor has no classes, so it takes no class_weight. Remove it.")
        if not (self.max_grad_norm is None or self.max_grad_norm > 0):
            raise ValueError(f"max_grad_norm is above 0, or None; got {self.max_grad_norm!r}.")
        for name in ("batch_size", "epochs"):
            if getattr(self, name) != "auto":
                check_count(name, getattr(self, name), also='"auto"')
        check_count("accumulate", self.accumulate)
        check_choice("scheduler_step", self.scheduler_step, ("auto", "batch", "epoch"))
        if self.n_threads is not None:
            check_count("n_threads", self.n_threads, also="None")
        check_choice("amp", self.amp, (False, True, "bfloat16", "float16"))
        if not isinstance(self.compile, bool | Mapping):
            raise ValueError(
                f"compile is True, False or a dict of arguments for torch.compile; got "
                f"{self.compile!r}."
            )
        self._devices()

    def _devices(self) -> list[torch.device]:
        several = isinstance(self.device, list | tuple) and self.device
        return [find_device(name) for name in several or [self.device]]

    def _join_fold(self, number: int) -> ToDevice:
        self._fold = number
        devices = self._devices()
        self._joined = self.device, devices[number % len(devices)]
        return ToDevice(self._joined[1])

    @property
    def _device(self) -> torch.device:
        """The device to use. A scan's choice is kept, as the current one differs by thread."""
        if self._joined and self._joined[0] == self.device and is_available(self._joined[1]):
            return self._joined[1]
        devices = self._devices()
        return devices[self._fold % len(devices)]

    def _expect(self, steps_an_epoch: int, epochs: int) -> None:
        self._n_steps, self._n_epochs = epochs * -(-steps_an_epoch // self.accumulate), epochs

    @property
    def _loss(self) -> Any:
        if self.loss is None or not (options := self._options("loss")):
            return self.loss
        return (
            self.loss(**options) if isinstance(self.loss, type) else partial(self.loss, **options)
        )

    def _optimizer(self, device: torch.device) -> Callable[..., torch.optim.Optimizer]:
        factory = partial(self.optimizer or torch.optim.Adam, **self._options("optimizer"))
        is_adam = factory.func in (torch.optim.Adam, torch.optim.AdamW)
        is_plain = not factory.keywords.keys() & {"foreach", "fused", "differentiable"}
        if (
            device.type == "cpu"
            and is_adam
            and is_plain
            and not is_tensor(factory.keywords.get("lr"))
        ):
            # The same arithmetic in fewer calls, at each of which the folds' threads swap the GIL.
            return partial(factory, foreach=True)
        return factory

    def _scheduler_options(self, n_steps: int | None, epochs: int | None) -> dict[str, Any]:
        options = self._options("scheduler")
        if (name := open_length(self.scheduler, options)) is None:
            return options
        if (length := epochs if self.scheduler_step == "epoch" else n_steps) is None:
            raise ValueError(
                "The scheduler needs the number of steps, which partial_fit cannot know. Pass "
                f"scheduler__{name} for all of training before it begins, or train with one call "
                "of fit or of one of oocml's functions."
            )
        return options | {name: length}

    def _check_open_ended(self) -> None:
        if not self._is_in_run:
            self._scheduler_options(None, None)

    def _scheduler(self, n_steps: int | None, epochs: int | None) -> Callable[..., Any] | None:
        options = self._scheduler_options(n_steps, epochs)
        return self.scheduler and partial(self.scheduler, **options)

    def _check_scheduler(self, epochs: int) -> None:
        """Ask before any data is read what the scheduler counts, if a trial of it cannot tell."""
        factory, trial = self._scheduler(1000, epochs), None
        with suppress(Exception):  # it may need the real optimizer, and is judged again with that
            trial = factory and build_scheduler(factory, torch.optim.SGD([torch.zeros(1)]))
        if trial is not None:
            unit_of(trial, factory, self.scheduler_step, epochs)

    @property
    def _step_rows(self) -> int:
        return AUTO_STEP_ROWS if self.batch_size == "auto" else self.batch_size

    def _begin(self, X: Any, objective: Objective, n_outputs: int) -> None:
        """Build the module under the seed, and with it all that trains it."""
        self._check_options()
        inputs = X if isinstance(X, Inputs) else prepare(X, torch.device("cpu"))
        random, device = RandomStream(draw_seed(self.random_state)), self._device
        with random.turn(device):
            module = self._build(n_outputs)
        refuse_lightning(module)
        self._state = Snapshot(  # the network copies it, so the user's module is never changed
            nn.ModuleDict({"module": module, "objective": objective}),
            self._optimizer(device),
            self._scheduler(self._n_steps, self._n_epochs),
            self.amp,
            self.compile,
            device,
            random,
            max_grad_norm=self.max_grad_norm,
            accumulate=self.accumulate,
            param_groups=getattr(self, "optimizer__params", None),
            scheduler_step=self.scheduler_step,
            epochs=self._n_epochs,
        )
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        values = inputs.values
        if not (inputs.has_sequences or is_record(values)) and values.ndim == 2:
            self.n_features_in_ = int(values.shape[1])
        if inputs.columns is not None:
            self.feature_names_in_ = np.array(inputs.columns, object)

    def _build(self, n_outputs: int) -> nn.Module:
        if self.module is None:
            return _perceptron(n_outputs, **self._options("module"))
        if isinstance(self.module, nn.Module):
            return self.module
        module = self.module(**self._options("module"))
        if not isinstance(module, nn.Module):
            raise TypeError(f"module must build a torch.nn.Module; it returned {module!r:.80}.")
        return module

    @property
    def _network(self) -> Network:
        if self._state is None:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit or partial_fit first."
            )
        if isinstance(self._state, Snapshot):
            # The turn is a lock: two threads may ask at once, and a third may be compiling.
            turn = RandomStream(0).turn(torch.device("cpu"))
            with turn, torch.inference_mode(False), advice_on_memory(self._state.device):
                if isinstance(self._state, Snapshot):  # unless another thread came first
                    self._state = Network(self._state)
        return self._state

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Set autograd and threads as this model needs them, whatever the caller has set."""
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            if torch.get_default_device().type != "cpu":
                state = self._state
                stack.enter_context(self._device if state is None else state.device)
            stack.enter_context(torch_threads(self.n_threads))
            yield

    def _inputs(self, X: Any) -> Inputs:
        inputs = prepare(X, self._network.device)
        columns, fitted = inputs.columns, getattr(self, "feature_names_in_", None)
        if columns is not None and fitted is not None and columns != fitted.tolist():
            raise ValueError(
                f"X must have the columns that the model was trained on, in the same order: "
                f"{fitted.tolist()!r:.200}; got {columns!r:.200}."
            )
        return self._network.forward.select(inputs)

    def _learn(self, X: Any, target: NDArray[Any], sample_weight: Any) -> None:
        network = self._network
        with advice_on_memory(network.device, self._step_rows):
            inputs = self._inputs(X)
            weights = _checked_weights(len(inputs), target, sample_weight)
            if (by_class := self._class_weights(target)) is not None:
                weights = by_class if weights is None else by_class * weights
            y, weights = send((target, weights), network.device)
            network.learn(inputs, y, weights, self._step_rows, self.augment)

    def _class_weights(self, target: NDArray[Any]) -> NDArray[Any] | None:
        return None

    @property
    def _stated_epochs(self) -> int | None:
        return None if self.epochs == "auto" else self.epochs

    def _epochs_in_memory(self, n_rows: int) -> int:
        return self._stated_epochs or int(AutoEpochs(n_rows))

    def _expect_in_memory(self, n_rows: int) -> None:
        self._check_options()
        self._expect(-(-n_rows // self._step_rows), self._epochs_in_memory(max(1, n_rows)))

    def _learn_epochs(self, X: Any, target: NDArray[Any], sample_weight: Any) -> None:
        inputs, network = prepare(X, torch.device("cpu")), self._network
        n, size = len(inputs), _STEPS_A_CALL * self._step_rows
        weights = _checked_weights(n, target, sample_weight)
        if weights is not None and not weights.any():
            raise ValueError("There is nothing to learn from: every sample_weight is zero.")
        for _ in range(self._epochs_in_memory(n)):
            with network.random.turn(network.device):
                order = torch.randperm(n, device="cpu").numpy()
            for rows in np.split(order, range(size, n, size)):
                part = None if weights is None else weights[rows]
                self._learn(inputs.take(rows), target[rows], part)
            network.last_loss = network.epoch_loss
            network.end_epoch()

    def _respond(self, X: Any) -> NDArray[np.float64]:
        network = self._network
        with self._working(), advice_on_memory(network.device, self._step_rows):
            output = network.respond(self._inputs(X), self._step_rows).numpy()
        if np.isnan(output).any():  # NaN would otherwise predict the first class
            raise FloatingPointError(
                "The module's output is not a number, so its training has diverged. Lower lr, or "
                "scale X and y."
            )
        return output

    def end_epoch(self) -> Self:
        """Apply accumulated gradients, and step a scheduler that counts epochs.

        `fit` and oocml call this; a loop over `partial_fit` has to.
        """
        with self._working():
            self._network.end_epoch()
        return self

    @property
    def module_(self) -> nn.Module:
        """The trained module, in evaluation mode."""
        return self._network.module

    @property
    def optimizer_(self) -> torch.optim.Optimizer:
        """The optimizer, whose `param_groups` hold the present learning rate."""
        return self._network.optimizer

    @property
    def device_(self) -> torch.device:
        """The device that the module is on."""
        return self._network.device

    @property
    def loss_(self) -> float:
        """The mean loss of the last `partial_fit`, or of the last epoch of `fit`."""
        return float(self._network.last_loss)

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = tags.input_tags.dict = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        with torch.inference_mode(False):
            if isinstance(self._state, Network):
                state["_state"] = self._state.snapshot()
            for name in ("module", "loss"):
                if isinstance(state[name], nn.Module):
                    state[name] = for_pickling(copy_module(state[name]).cpu())
        usual = [k for k in _LATER_OPTIONS if state.get(k) == getattr(TorchEstimator, k)]
        return {name: value for name, value in state.items() if name not in usual}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for part in (self.module, self.loss):
            if isinstance(part, nn.Module):
                after_pickling(part)


def _perceptron(n_outputs: int, /, hidden: int = 100) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.LazyLinear(hidden), nn.ReLU(), nn.Linear(hidden, n_outputs)
    )


def _checked_weights(n: int, target: NDArray[Any], sample_weight: Any) -> Any:
    weights = None if sample_weight is None else to_numpy(sample_weight).astype(np.float64)
    if len(target) != n:
        raise ValueError(f"X and y need the same number of rows; got {n:,} and {len(target):,}.")
    if weights is not None:
        if weights.shape != (n,):
            raise ValueError(f"sample_weight needs the shape ({n},); got {weights.shape}.")
        assert_all_finite(weights, input_name="sample_weight")
    return weights
