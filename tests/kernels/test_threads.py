import random
import threading
import time

import pytest

from dsvm.kernels.threads import Cancelled, Threads


def test_nested_maps_keep_their_order_and_stay_within_the_count():
    threads, running, most, lock = Threads(3), set(), [0], threading.Lock()

    def leaf(item):
        with lock:
            running.add(threading.get_ident())
            most[0] = max(most[0], len(running))
        time.sleep(0.005)
        with lock:
            running.remove(threading.get_ident())
        return item

    results = threads.map(lambda a: threads.map(leaf, range(a, a + 6)), range(5))
    assert results == [list(range(a, a + 6)) for a in range(5)]
    assert most[0] == 3


@pytest.mark.parametrize("count", [2, 3])
def test_nested_maps_of_several_jobs_never_wait_for_each_other(count):
    def nested(threads, depth, seed):
        draws = random.Random(seed)
        time.sleep(draws.random() * 3e-4)
        seeds = [draws.random() for _ in range(3 * (depth > 0))]
        return sum(threads.map(lambda it: nested(threads, depth - 1, it), seeds)) or 1

    def job(number):
        leaves.extend(nested(Threads(count), 3, 100 * number + it) for it in range(15))

    leaves = []
    jobs = [threading.Thread(target=job, args=[it], daemon=True) for it in range(4)]
    for each in jobs:
        each.start()
    for each in jobs:
        each.join(10)
    assert leaves == [27] * 60


def test_an_error_in_any_piece_is_raised():
    with pytest.raises(ZeroDivisionError):
        Threads(2).map(lambda item: 1 / item, range(-20, 20))


def test_cancelled_work_stops_between_pieces():
    threads, done = Threads(1), []
    with pytest.raises(Cancelled):
        threads.map(lambda item: (done.append(item), threads.cancelled.set()), range(9))
    assert done == [0]
