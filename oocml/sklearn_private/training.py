"""What `fit` does between its steps, and `partial_fit` leaves out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import psi
from sklearn.cluster import MiniBatchKMeans
from sklearn.decomposition import MiniBatchNMF


def set_mlp_rate(model: Any, rate: float) -> None:
    """Set the learning rate of the next steps. Adam computes its own in each step."""
    model._optimizer.learning_rate = rate


def step_converges(model: Any, X: Any, n_rows: int, partial_fit: Callable[[], None]) -> bool:
    """Let a `MiniBatch` model take one step, and apply the test that its `fit` applies then."""
    if not hasattr(model, "n_steps_"):
        partial_fit()
        if isinstance(model, MiniBatchNMF):  # partial_fit takes its first batch for all the data
            model._rho = model.forget_factor ** (model._batch_size / n_rows)
        return False
    for name in ("_ewa_inertia", "_ewa_inertia_min", "_ewa_cost", "_ewa_cost_min"):
        vars(model).setdefault(name, None)
    vars(model).setdefault("_no_improvement", 0)
    step, n_steps = model.n_steps_, model.max_iter * n_rows // model._batch_size
    if isinstance(model, MiniBatchKMeans):
        before, inertia = model.cluster_centers_.copy(), -model.score(X)
        partial_fit()
        moved = np.square(model.cluster_centers_ - before).sum()
        inertia *= model._batch_size / X.shape[0]  # it divides by the size of a full step
        return bool(model._mini_batch_convergence(step, n_steps, n_rows, moved, inertia))
    before, costs, take_step = model.components_.copy(), [], model._minibatch_step
    model._minibatch_step = lambda *args, **kwargs: costs.append(take_step(*args, **kwargs))
    try:
        partial_fit()
    finally:
        del model._minibatch_step
    test = (
        model._minibatch_convergence
        if isinstance(model, MiniBatchNMF)
        else model._check_convergence
    )
    return bool(test(X, costs[0], model.components_, before, n_rows, step, n_steps))


def expected_topic_counts(model: Any, X: Any) -> Any:
    """The E-step of `LatentDirichletAllocation`, whose results add up over rows."""
    is_first = not hasattr(model, "components_")
    X = model._check_non_neg_array(X, reset_n_features=is_first, whom="LatentDirichletAllocation")
    if is_first:
        model._init_latent_vars(X.shape[1], dtype=X.dtype)
    return model._e_step(X, cal_sstats=True, random_init=True)[1]


def set_topics(model: Any, counts: Any) -> None:
    """The M-step of `LatentDirichletAllocation`, from the summed topic counts."""
    topics = model.components_ = model.topic_word_prior_ + counts
    model.exp_dirichlet_component_ = np.exp(psi(topics) - psi(topics.sum(axis=1, keepdims=True)))
    model.n_batch_iter_ += 1
