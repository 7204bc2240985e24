"""scikit-learn's objectives, written from its documentation and without oocml."""

import numpy as np
from scipy.special import logsumexp, xlogy
from sklearn.linear_model import ElasticNet, LogisticRegression, RidgeClassifier
from sklearn.svm import LinearSVC


def raw(model, X):
    return X.astype(float) @ np.atleast_2d(model.coef_).T.astype(float) + model.intercept_


def elastic_net(coef, l1_ratio):
    coef = coef.astype(float)
    return l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * (coef**2).sum() / 2


def class_weights(model, y, weights):
    totals = np.array([weights[y == label].sum() for label in model.classes_])
    if model.class_weight == "balanced":
        return totals.mean() / totals
    return np.array([(model.class_weight or {}).get(label, 1) for label in model.classes_])


def with_intercept(model):
    scaling = 1 if model.intercept_scaling == "deprecated" else model.intercept_scaling
    intercept = np.broadcast_to(model.intercept_, len(model.coef_)) / scaling
    return np.column_stack([model.coef_, intercept])


def logistic(model, X, y, weights):
    codes, scores = np.searchsorted(model.classes_, y), raw(model, X)
    weights = weights * class_weights(model, y, weights)[codes]
    scores = np.column_stack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    loss = weights @ (logsumexp(scores, axis=1) - scores[np.arange(len(y)), codes])
    coef = with_intercept(model) if model.solver == "liblinear" else model.coef_
    alpha = model.alpha if model.C == "deprecated" else 1 / model.C
    return (loss + alpha * elastic_net(coef, model.l1_ratio)) / weights.sum()


def squared_hinge(model, X, y, weights):
    is_own, by_class = y[:, None] == model.classes_, class_weights(model, y, weights)
    costs = np.where(is_own, by_class, 1)
    if len(model.classes_) == 2:
        costs, is_own = (is_own @ by_class)[:, None], is_own[:, 1:]
    losses = np.maximum(0, 1 - np.where(is_own, 1, -1) * raw(model, X)) ** 2
    penalty = elastic_net(with_intercept(model), model.penalty == "l1")
    return ((weights @ (costs * losses)).sum() + penalty / model.C) / weights.sum()


def deviance(model, X, y, weights):
    power = {"Poisson": 1, "GammaRe": 2}.get(type(model).__name__[:7]) or model.power
    scores = raw(model, X)[:, 0]
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        if power == 0:
            losses = (y - (np.exp(scores) if model.link == "log" else scores)) ** 2 / 2
        elif power == 1:
            losses = xlogy(y, y) - y * scores - y + np.exp(scores)
        elif power == 2:
            losses = scores - np.log(y) + y * np.exp(-scores) - 1
        else:
            high, low = 2 - power, 1 - power
            cross = np.where(y == 0, 0, y * np.exp(low * scores))
            losses = y**high / (high * low) - cross / low + np.exp(high * scores) / high
    loss = np.average(losses, weights=weights)
    return loss + model.alpha * elastic_net(model.coef_, getattr(model, "l1_ratio", 0))


def least_squares(model, X, y, weights):
    if isinstance(model, RidgeClassifier):
        weights = weights * class_weights(model, y, weights)[np.searchsorted(model.classes_, y)]
        y = np.where(y[:, None] == model.classes_[-raw(model, X).shape[1] :], 1, -1)
    loss = (weights @ (y.reshape(len(y), -1) - raw(model, X)) ** 2).sum() / 2 / weights.sum()
    if isinstance(model, ElasticNet):
        return loss + model.alpha * elastic_net(model.coef_, model.l1_ratio)
    squares = (np.atleast_2d(model.coef_) ** 2).sum(axis=1)
    return loss + np.sum(getattr(model, "alpha", 0) * squares) / 2 / weights.sum()


def objective(model, X, y, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    if isinstance(model, LogisticRegression | LinearSVC):
        return (squared_hinge if isinstance(model, LinearSVC) else logistic)(model, X, y, weights)
    return (least_squares if hasattr(model, "positive") else deviance)(model, X, y, weights)
