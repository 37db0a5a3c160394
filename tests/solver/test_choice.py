"""Which way a round takes, and that it says why."""

from dataclasses import replace

import numpy as np
import pytest

from dsvm.kernels.functions import Traits
from dsvm.solver.choice import Methods, choose, methods_for
from dsvm.solver.operator import Scope
from dsvm.solver.problem import Batch
from dsvm.solver.progress import Progress
from dsvm.solver.thresholds import Thresholds, thresholds_for

SCOPE = Scope(
    rows=100_000,
    traits=Traits(2.0**-24),
    thresholds=Thresholds(),
    linear=False,
    by_descent=False,
    problem_rows=100_000,
    value_work=72,
    cache_rows=0,
    kept_values=10**10,
    in_process=False,
    chunks=64,
    shards=16,
    threads=16,
    pool_rows=100_000,
    sub_problem_rows=100_000,
    block_rows=10_000,
    working_set_rows=100_000,
)
MIDWAY = Progress(np.arange(20_000), np.ones(20_000), rows=100_000, free=500, violators=9000)
FORMS = "bundles", "sweep", "steps", "whole"
LOCAL = {"thresholds": thresholds_for(Traits(local=True))}
WIDE = {"linear": True, "by_descent": True}


@pytest.mark.parametrize(
    ("scope", "progress", "problems", "expected"),
    [
        ({}, {}, 1, "steps, by SMO: steps spare scans; few rows are free"),
        ({}, {"free": 15_000}, 1, "steps, by groups"),
        ({}, {"free": 15_000, "ungrouped": True}, 1, "groups have made no headway"),
        ({"threads": 1, "shards": 1}, {"free": 3000}, 1, "one worker is estimated to be quicker"),
        ({}, {}, 32, "whole, by SMO: each worker has problems of its own"),
        ({"sub_problem_rows": 600}, {}, 32, "steps, by SMO: the free rows outgrow"),
        ({"working_set_rows": 0}, {}, 1, "whole, by SMO: there is no room"),
        ({"cache_rows": 9000, "shards": 1}, {}, 1, "whole, by SMO: products come from"),
        ({"problem_rows": 100}, {}, 20, "bundles, by SMO"),
        ({"problem_rows": 100}, {}, 19, "steps, by SMO"),
        (LOCAL, {}, 1, "whole, by groups: a scan costs little; one matrix would be mostly zeros"),
        (LOCAL, {"violators": 10}, 1, "whole, by SMO"),
        (WIDE, {}, 1, "whole, by descent"),
        (WIDE, {"idle_rounds": 1}, 1, "descent has made no headway"),
        (WIDE | {"sub_problem_rows": 3000}, {}, 1, "sweep, by descent"),
    ],
)
def test_a_choice_names_its_way_and_its_reason(scope, progress, problems, expected):
    choices = choose(replace(SCOPE, **scope), [replace(MIDWAY, **progress)] * problems, FORMS)
    assert len(choices) == problems
    assert expected in str(choices[0])


def test_problems_share_a_form_and_have_their_own_methods():
    choices = choose(SCOPE, [MIDWAY, replace(MIDWAY, free=15_000)], FORMS)
    assert [it[:2] for it in choices] == [("steps", "SMO"), ("steps", "groups")]
    assert choices[1].entering > choices[0].entering


def test_a_form_that_is_not_open_is_not_taken():
    (choice,) = choose(SCOPE, [MIDWAY], ("sweep", "whole"))
    assert str(choice).startswith("whole, by SMO: the last scan")


@pytest.mark.parametrize(
    ("rows", "width", "C", "expected"),
    [
        (10**6, 400, 1, Methods(passes=True)),
        (10**6, 401, 1, Methods(descent=True)),
        (2000, 30, 1, Methods()),
        (2000, 30, 1e6, Methods(passes=True)),
        (10**6, 30, np.inf, Methods()),
    ],
)
def test_the_linear_kernels_method_follows_from_the_shape(rows, width, C, expected):
    batch = Batch(np.array([[-1.0, 1]]), np.array([[-C, 0]]), np.array([[0, C]]), np.zeros(1))
    assert methods_for(batch, rows, width, SCOPE.traits, Thresholds()) == expected
