"""Each model as an operator on a dense matrix, and its optimum by a generic QP solver."""

import numpy as np
from scipy import optimize
from sklearn.metrics.pairwise import rbf_kernel

from dsvm.solver import rounds
from dsvm.solver.problem import Batch
from dsvm.solver.subproblem import SubProblem
from tests.runtime.scripted import rings
from tests.solver.dense import DenseOperator

MODELS = "SVC", "weighted SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"


def operator_of(model, rows, seed=0, gamma=1.0, C=3.0, nu=0.3, **sizes):
    X, kind = rings(rows, noise=0.6, seed=seed)
    random, value, one = np.random.default_rng(seed), 0.0, np.ones((1, 1))
    signs, zero = np.array([[-1.0, 1]]), np.zeros(1)
    if model.endswith("SVR"):
        kind, value = np.zeros(rows), np.sin(2 * X[:, 0]) + random.normal(0, 0.3, rows)
    match model:
        case "SVC" | "weighted SVC":
            batch = Batch(signs, C * signs.clip(max=0), C * signs.clip(min=0), zero)
        case "NuSVC":
            fill = nu / 2 * rows / np.array([[kind.sum(), rows - kind.sum()]])
            batch = Batch(0 * signs, signs.clip(max=0), signs.clip(min=0), zero, fill, sided=True)
        case "SVR":
            batch = Batch(0 * one, -C * one, C * one, zero + 0.1)
        case "NuSVR":
            batch = Batch(0 * one, -C * one, C * one, zero, budget=zero + C * nu * rows / 3)
        case "OneClassSVM":
            kind, batch = np.zeros(rows), Batch(0 * one, 0 * one, one, zero, np.array([[nu, 0]]))
    operator = DenseOperator(X, rbf_kernel(X, gamma=gamma), batch, kind, value, **sizes)
    if model == "weighted SVC":
        operator.labels.weight[:] = random.uniform(0.2, 2, rows)
    return operator


def at_start(operator):
    """All rows as one sub-problem."""
    (progress,), (kind, value, weight) = rounds.start(operator), operator.labels
    ids, (target, low, high) = np.arange(len(kind)), operator.batch.table(0)[:, kind]
    beta, rule = progress.at(ids), progress.rule(operator.batch, 0)
    residual = target + value - operator.K @ beta
    return SubProblem(ids, beta, residual, low * weight, high * weight, rule)


def objective(start, K, beta):
    y = start.residual + K @ start.beta
    return y @ beta - start.rule.epsilon * np.abs(beta).sum() - beta @ K @ beta / 2


def assert_feasible(start, beta):
    size, before = np.abs(beta).sum(), np.abs(start.beta).sum()
    assert np.all((start.low <= beta) & (beta <= start.high))
    assert abs(beta.sum() - start.beta.sum()) < 1e-9
    assert not start.rule.sided or abs(size - before) < 1e-9
    assert not start.rule.budgeted or size < before + start.rule.spare + 1e-9


def optimum(start, K):
    """By SLSQP, over the positive and the negative parts of the multipliers."""
    y, rule, count = start.residual + K @ start.beta, start.rule, len(K)

    def loss(parts):
        beta = parts[:count] - parts[count:]
        slope = K @ beta - y
        value = beta @ (slope - y) / 2 + rule.epsilon * parts.sum()
        return value, np.r_[slope, -slope] + rule.epsilon

    first, total = np.r_[start.beta, -start.beta].clip(min=0), start.beta.sum()
    sums = [optimize.LinearConstraint(np.repeat([1, -1], count), total, total)]
    if rule.finds_epsilon:
        least = first.sum() if rule.sided else -np.inf
        sums.append(optimize.LinearConstraint(np.ones(2 * count), least, first.sum() + rule.spare))
    limits = {"bounds": optimize.Bounds(0, np.r_[start.high, -start.low]), "constraints": sums}
    options = {"ftol": 1e-12, "maxiter": 1000}
    return -optimize.minimize(loss, first, jac=True, method="SLSQP", options=options, **limits).fun
