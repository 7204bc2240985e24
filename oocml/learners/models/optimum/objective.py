"""What is to be minimised, and what is known of the rows before that begins."""

from __future__ import annotations

from dataclasses import dataclass

from oocml.learners.models.optimum.first_pass import FirstPass
from oocml.learners.models.optimum.losses import Array, Loss
from oocml.learners.models.optimum.penalty import Penalty
from oocml.learners.models.optimum.targets import Target


@dataclass(frozen=True)
class ConvexObjective:
    """The sum of the rows' weighted losses over `total_weight`, plus a penalty."""

    loss: Loss
    target: Target
    total_weight: float
    penalty: Penalty
    bias: float  # the value of the intercept's column; 0 for no intercept
    tol: float  # the bound on the gradient's largest entry
    max_passes: int
    is_relative: bool = False  # `tol` is a share of the first gradient


@dataclass(frozen=True)
class TrainingData:
    """What a solver knows of the rows. The model sees them as `(X - offset) / scale`."""

    first_pass: FirstPass
    max_bytes: float  # for each of the solver's matrices
    offset: Array | float = 0.0
    scale: Array | float = 1.0
    is_compiled: bool = False
