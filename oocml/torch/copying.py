"""Copying and pickling modules that torch alone would refuse."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

M = TypeVar("M", bound=nn.Module)


def copy_module(module: M) -> M:
    """A deep copy, also of a module that keeps results of its last forward pass."""
    results = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for kept in vars(layer).values()
        for value in _tensors(kept)
        if not value.is_leaf
    }
    return copy.deepcopy(module, results)


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors(each)


def copy_to_host(state: Any) -> Any:
    return copy.deepcopy(state, {id(t): t.detach().to("cpu", copy=True) for t in _tensors(state)})


def _has_made_class(layer: nn.Module) -> bool:
    return type(layer).__module__ == parametrize.__name__


def for_pickling(module: M) -> M:
    """Strip parametrized layers, in place, of the class and the hook that cannot be pickled."""
    for layer in module.modules():
        if parametrize.is_parametrized(layer) and _has_made_class(layer):
            layer.__class__ = parametrize.type_before_parametrizations(layer)
            hooks = layer._load_state_dict_pre_hooks
            for key, hook in list(hooks.items()):
                name = getattr(getattr(hook, "hook", hook), "__qualname__", "")
                if "<locals>" in name:  # the hook only serves to read files of torch 1
                    del hooks[key]
    return module


def after_pickling(module: M) -> M:
    for layer in list(module.modules()):
        if parametrize.is_parametrized(layer) and not _has_made_class(layer):
            children = dict(layer._modules)  # their order is that of the optimizer's state
            chains: Any = layer._modules.pop("parametrizations")
            for name in chains:
                layer.register_buffer(name, torch.zeros(()))
                parametrize.register_parametrization(layer, name, nn.Identity(), unsafe=True)
            layer._modules.clear()
            layer._modules.update(children)
    return module
