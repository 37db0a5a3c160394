import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from dsvm.kernels.functions import Kernel
from dsvm.kernels.kept import KeptLines
from dsvm.kernels.products import fill_tiles
from dsvm.kernels.rows import Rows
from dsvm.kernels.threads import Threads


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("called", [False, True])
def test_lines_are_kept_while_there_is_room_and_give_their_part_of_a_product(called, dtype):
    kernel = Kernel("callable", function=rbf_kernel) if called else Kernel("rbf", gamma=0.2)
    random, threads = np.random.default_rng(0), Threads(2)
    X, step = random.normal(size=(501, 5)), random.normal(size=501)
    rows, lines, written = Rows.of(X), KeptLines(501, np.full(300 * 512, 99, dtype)), []

    def write(new, out):
        written.extend(new)
        fill_tiles(kernel, rows, rows[new], threads, out, None)

    for share in 0.1, 0.4, 0.9, 0.9:
        lines.add(random.random(501) < share, write)
        expected = rbf_kernel(X) @ (step * lines.held)
        np.testing.assert_allclose(lines.times(step, threads), expected, atol=1e-4)
    assert len(written) == len(set(written)) == lines.held.sum() >= 300
    assert not lines.held.all()
