import numpy as np
import pandas as pd
from samples import make_correlated_rows

from qopt_vq import compress


def test_to_frame_preserves_names_text_and_integers():
    frame = pd.DataFrame(make_correlated_rows(300, 4), columns=list("abcd"))
    frame.insert(0, "tag", ["x", "y", "z"] * 100)
    frame.insert(2, "weight", np.random.default_rng(0).integers(1, 9, 300))
    frame["count"] = np.arange(300.0) % 7
    archive = compress(frame, exact_columns=["d"], epochs=2)
    restored, exact = archive.to_frame(), ["tag", "weight", "count", "d"]
    assert list(restored) == list(frame)
    pd.testing.assert_frame_equal(restored[exact], frame[exact])
    assert 0 < np.abs(restored["a"] - frame["a"]).max() < 0.2
    assert archive.shape == (300, 6)


def test_to_frame_range_index_round_trips():
    frame = pd.DataFrame(make_correlated_rows(30, 2), pd.RangeIndex(1000, 1300, 10, name="config"))
    assert compress(frame).to_frame()["config"].tolist() == list(frame.index)
    assert compress(frame.rename_axis(None)).to_frame().index.tolist() == list(frame.index)
