import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import modelport
from support.commands import identity_model, table_model

COLUMNS = {"name": ["a", "é"], "price": [1.5, 2.0], "count": [2, 3]}


@pytest.mark.parametrize(
    "kind", [dict, pa.table, pd.DataFrame, lambda c: pd.DataFrame(c, [9, 4]).assign(id=1).convert_dtypes()]
)
def test_columns_feed_the_inputs_of_their_names(tmp_path, kind):
    outputs = modelport.load(table_model(tmp_path)).run(kind(COLUMNS))
    assert outputs["cost"].tolist() == [[3], [6]] and outputs["echo"].tolist() == [b"a", "é".encode()]


def test_an_only_input_takes_a_whole_frame(tmp_path):
    frame = pd.DataFrame(COLUMNS)[["price", "count"]]
    np.testing.assert_array_equal(modelport.load(identity_model(tmp_path, -1, 2)).run(frame)["y"], [[1.5, 2], [2, 3]])


@pytest.mark.parametrize(("change", "named"), [({"name": ["a", None]}, "name"), ({"price": ["1", "x"]}, "price")])
def test_a_bad_column_is_named(tmp_path, change, named):
    model = modelport.load(table_model(tmp_path))
    for frame in (pd.DataFrame(COLUMNS | change), pd.DataFrame(COLUMNS).drop(columns=named)):
        with pytest.raises(modelport.InputError, match=named):
            model.run(frame)
