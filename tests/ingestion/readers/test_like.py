import numpy as np
import pytest

from dsvm.columns.schema import Column, Schema
from dsvm.errors import InputError
from dsvm.ingestion.readers.like import read_like
from dsvm.ingestion.readers.options import ReadOptions
from tests.ingestion.readers.stored import saved

SCHEMA = Schema(2, (Column("a"), Column("b", "category", ("x", "y"))), target="label")


def test_columns_are_matched_by_name_and_an_unseen_category_is_minus_one(tmp_path):
    path = saved(tmp_path, "id;B;note;a\n007;y;hi;1,5\n008;new;ho;2\n009;;hu;\n")
    (chunk,) = read_like(path, SCHEMA, aside=["ID"])
    np.testing.assert_array_equal(chunk.X, [[1.5, 1], [2, -1], [np.nan, np.nan]])
    assert (chunk.aside["ID"].tolist(), chunk.y) == (["007", "008", "009"], None)


def test_every_row_comes_in_input_order_but_for_a_line_of_bare_separators(tmp_path):
    rows = "".join(f"{n},x\n" for n in range(50))
    paths = [saved(tmp_path, f"a,b\n{rows},\n", "z.csv"), saved(tmp_path, "b,a\nx,51\n", "a.csv")]
    chunks = list(read_like(paths, SCHEMA, options=ReadOptions(batch_bytes=64)))
    values = np.concatenate([chunk.X[:, 0] for chunk in chunks])
    np.testing.assert_array_equal(values, [*range(50), 51])
    assert [chunk.start for chunk in chunks[1:]] == [c.start + len(c.X) for c in chunks[:-1]]


def test_a_missing_feature_or_target_is_named(tmp_path):
    with pytest.raises(InputError, match='no column "b"'):
        list(read_like(saved(tmp_path, "a,c\n1,2\n"), SCHEMA))
    with pytest.raises(InputError, match=r'no column "label" \(the target\)'):
        list(read_like(saved(tmp_path, "a,b\n1,x\n"), SCHEMA, need_target=True))


def test_the_target_takes_the_type_of_the_models_classes(tmp_path):
    path = saved(tmp_path, "a,b,label\n1,x,01\n")
    (chunk,) = read_like(path, SCHEMA, need_target=True, label_type=np.dtype(object))
    assert chunk.y.tolist() == ["01"]


@pytest.mark.parametrize(
    ("base", "line", "row"),
    [(1, "1 2:5", [0, 5, 0]), (1, "1 3:5 9:1", [0, 0, 5]), (0, "1 2:5", [0, 0, 5])],
)
def test_libsvm_text_takes_the_models_base_and_width(tmp_path, base, line, row):
    (chunk,) = read_like(saved(tmp_path, line, "data.t"), Schema(3, index_base=base))
    assert chunk.X.toarray().tolist() == [row]


def test_a_model_without_names_takes_columns_by_position(tmp_path):
    path = saved(tmp_path, "p,q,r\n1,2,3\n")
    (chunk,) = read_like(path, Schema(2), need_target=True)
    assert (chunk.X.tolist(), chunk.y.tolist()) == ([[1, 2]], [3])
    with pytest.raises(InputError, match="3 feature columns, but the model has 2"):
        list(read_like(path, Schema(2)))
