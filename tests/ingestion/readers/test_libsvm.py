import numpy as np
import pytest
from scipy import sparse

from dsvm.errors import InputError
from tests.ingestion.readers.stored import ingested, saved


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_comments_queries_lone_labels_and_blank_lines_are_read(tmp_path, end):
    lines = ["\ufeff# made today", "+1 qid:3 1:0.5 3:2 # first ", "", "-1", "2 2:1e-3  ", ""]
    schema, chunk = ingested(tmp_path, saved(tmp_path, end.join(lines), "data"))
    assert chunk.X.toarray().tolist() == [[0.5, 0, 2], [0, 0, 0], [0, 1e-3, 0]]
    assert (chunk.y.tolist(), chunk.y.dtype.kind, schema.index_base) == ([1, -1, 2], "i", 1)


def test_a_late_index_zero_sets_the_base_of_every_part(tmp_path):
    path = saved(tmp_path, "1 1:1\n" * 50 + "2 0:5 3:1\n" + "1 1:1\n" * 50, "data")
    schema, chunk = ingested(tmp_path, path, batch_bytes=60, part_bytes=200)
    assert schema.index_base == 0
    assert chunk.X.sum(0).tolist() == [5, 100, 0, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 99999999999:1", "above the limit"),
        ("1 2000000000:1", "above the limit"),
        ("1 3:1 2:1", "sorted"),
        ("1 2:x", "float"),
        ("1 2:inf", "infinite"),
        ("1 -2:1", "index"),
    ],
)
def test_a_malformed_line_is_named(tmp_path, line, message):
    with pytest.raises(InputError, match=f"data, line 3: .*{message}"):
        ingested(tmp_path, saved(tmp_path, f"1 1:1\n\n{line}\n1 1:1\n", "data"))


def test_appended_rows_may_be_wider_but_keep_the_base(tmp_path):
    ingested(tmp_path, saved(tmp_path, "1 1:1\n", "first"))
    _, chunk = ingested(tmp_path, saved(tmp_path, "2 3:1\n", "wider"), append=True)
    assert chunk.X.toarray().tolist() == [[1, 0, 0], [0, 0, 1]]
    with pytest.raises(InputError, match="has the index 0"):
        ingested(tmp_path, saved(tmp_path, "2 0:1\n", "zero"), append=True)


@pytest.mark.parametrize("seed", range(6))
def test_generated_matrices_round_trip_however_they_are_cut(tmp_path, seed):
    draw, base = np.random.default_rng(seed), seed % 2
    X = sparse.random_array((60, 30), density=0.1, rng=draw).toarray()
    X[draw.integers(60), [0, -1]] = 1
    y = draw.normal(size=60).round(seed % 3)
    text = "".join(
        f"{label} " + " ".join(f"{at + base}:{row[at]}" for at in np.flatnonzero(row)) + "\n"
        for label, row in zip(y, X, strict=True)
    )
    sizes = {"batch_bytes": int(draw.integers(50, 500)), "part_bytes": 1200}
    _, chunk = ingested(tmp_path, saved(tmp_path, text, "data"), **sizes)
    assert np.array_equal(chunk.X.toarray(), X)
    assert np.array_equal(chunk.y, y)


def test_a_space_may_follow_the_colon(tmp_path):
    _, chunk = ingested(tmp_path, saved(tmp_path, "1 1: .75  2:\t-1\n2 2: 3\n", "data"))
    assert chunk.X.toarray().tolist() == [[0.75, -1], [0, 3]]


KERNEL = ["1 0:1 1:4 2:6 3:1\n", "-1 0:2 1:6 2:18 3:0\n", "1 0:3 1:1 2:0 3:1\n"]


def test_a_kernel_matrix_is_stored_dense_without_its_row_numbers(tmp_path):
    path = saved(tmp_path, "".join(KERNEL), "data")
    assert ingested(tmp_path, path)[1].X.tolist() == [[4, 6, 1], [6, 18, 0], [1, 0, 1]]
    assert ingested(tmp_path, path, precomputed=False)[1].X.shape == (3, 4)


def test_numbered_rows_that_are_not_symmetric_stay_features(tmp_path):
    _, chunk = ingested(tmp_path, saved(tmp_path, "1 0:1 1:4 2:6\n2 0:2 1:5 2:1\n", "data"))
    assert chunk.X.toarray().tolist() == [[1, 4, 6], [2, 5, 1]]


@pytest.mark.parametrize("order", [(1, 0, 2), (0, 2, 1), (1, 2)])
def test_a_kernel_matrix_whose_rows_are_out_of_order_is_refused(tmp_path, order):
    path = saved(tmp_path, "".join(KERNEL[at] for at in order), "data")
    with pytest.raises(InputError, match="out of order"):
        ingested(tmp_path, path, precomputed=True)


def test_a_weight_may_follow_the_label_and_is_1_where_none_does(tmp_path):
    text = "1:2.5 1:1 # a:b\n0:0.5 2:1\n\n1 1:3\n-1:1e-1\n"
    _, chunk = ingested(tmp_path, saved(tmp_path, text, "data"))
    assert chunk.X.toarray().tolist() == [[1, 0], [0, 1], [3, 0], [0, 0]]
    assert (chunk.y.tolist(), chunk.weight.tolist()) == ([1, 0, 1, -1], [2.5, 0.5, 1, 0.1])
    late = saved(tmp_path, "1 1:1\n" * 50 + "2:3 1:1\n", "data")
    _, chunk = ingested(tmp_path, late, batch_bytes=60, part_bytes=100)
    assert chunk.weight.tolist() == [1] * 50 + [3]


def test_lines_that_could_be_without_labels_are_refused_until_the_format_is_given(tmp_path):
    path = saved(tmp_path, "1:0.5 2:1\n1:2 3:1\n", "data")
    with pytest.raises(InputError, match="label:weight, or have no label"):
        ingested(tmp_path, path)
    assert ingested(tmp_path, path, format="libsvm")[1].weight.tolist() == [0.5, 2]


def test_an_array_of_weights_follows_the_rows_through_files_and_parts(tmp_path):
    lines = [f"{at % 2} 1:{at}\n" + "# note\n\n" * (at % 7 == 0) for at in range(1, 61)]
    files = [saved(tmp_path, "".join(it), f"{len(it)}.svm") for it in (lines[:25], lines[25:])]
    np.save(tmp_path / "w.npy", weights := np.arange(1, 61) / 2)
    for given in weights, tmp_path / "w.npy":
        _, chunk = ingested(tmp_path, files, weight=given, batch_bytes=40, part_bytes=100)
        assert chunk.weight.tolist() == (chunk.X.toarray().ravel() / 2).tolist()


@pytest.mark.parametrize(
    ("text", "weights", "message"),
    [
        ("1 1:1\n0 1:2\n", [1], "2 rows, and weight has 1"),
        ("1 1:1\n0 1:2\n", [1, -1], "row 1: the weight is -1"),
        ("1:2 1:1\n0 1:2\n", [1, 1], "weights of its own"),
        ("1 1:1\n0:-2 1:2\n", None, "line 2: the weight is negative"),
        ("a,b\n1,2\n", [1], "Name it with --weight"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, text, weights, message):
    with pytest.raises(InputError, match=message):
        ingested(tmp_path, saved(tmp_path, text, "data"), weight=weights)
