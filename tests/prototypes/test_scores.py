import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from qopt_vq import PPNNClassifier, SetCoverClassifier
from qopt_vq.prototypes.scores import fit_inverse_temperature

parametrize_classifiers = pytest.mark.parametrize(
    "model", [SetCoverClassifier(1.5), PPNNClassifier(3, work_limit=10**6)], ids=["cover", "ppnn"]
)
X, y = load_iris(return_X_y=True)


def test_fit_inverse_temperature_recovers_generating_value():
    rng = np.random.default_rng(0)
    margins = rng.uniform(-1, 1, 20_000)
    labels = (rng.random(len(margins)) < expit(2 * 1.5 * margins)).astype(int)
    fitted = fit_inverse_temperature(np.c_[-margins, margins], labels, np.ones(len(labels)))
    assert fitted == pytest.approx(1.5, rel=0.05)


def test_predict_proba_gaussian_classes_approaches_bayes_log_loss():
    rng = np.random.default_rng(0)
    labels = np.arange(4300) % 2
    points = rng.normal(size=(len(labels), 2)) + np.outer(2 * labels - 1, [1, 0])
    model = PPNNClassifier(2, work_limit=10**7).fit(points[:300], labels[:300])
    bayes_loss = log_loss(labels[300:], expit(2 * points[300:, 0]))
    assert log_loss(labels[300:], model.predict_proba(points[300:])) < 1.25 * bayes_loss


@pytest.mark.parametrize("model", [SetCoverClassifier(0.5), PPNNClassifier()], ids=str)
@pytest.mark.parametrize("labels", [[2, 1, 0], [0, 1, 2], [1, 0, 1]])
def test_predict_proba_tied_distances_agrees_with_predict(model, labels):
    fitted = clone(model).fit([[0], [2], [4]], labels)
    queries = np.arange(-1, 6)[:, None]
    probabilities = fitted.predict_proba(queries)
    assert (probabilities.argmax(axis=1) == fitted.predict(queries)).all()
    assert probabilities.sum(axis=1) == pytest.approx(1)


def test_predict_proba_without_prototypes_gives_class_frequencies():
    with pytest.warns(UserWarning, match="no prototype"):
        model = SetCoverClassifier(100).fit(X[10:130], y[10:130])
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(50 / 120, abs=0.04)


@parametrize_classifiers
def test_fit_one_hot_pipeline_matches_dense_input(model):
    categories = X.round().astype(int)
    pipeline, dense_pipeline = (
        make_pipeline(OneHotEncoder(sparse_output=flag, handle_unknown="ignore"), clone(model))
        for flag in (True, False)
    )
    expected = dense_pipeline.fit(categories, y).predict_proba(categories)
    assert (pipeline.fit(categories, y).predict_proba(categories) == expected).all()
    calibrated = CalibratedClassifierCV(pipeline, cv=2)
    assert cross_val_score(calibrated, categories, y, cv=2, scoring="roc_auc_ovr").min() > 0.85


@parametrize_classifiers
def test_fit_unsupported_sparse_input_raises(model):
    with pytest.raises(ValueError, match=r"shape \(150, 10000000\).*max_categories"):
        clone(model).fit(sparse.csr_array((150, 10**7)), y)
    with pytest.raises(TypeError, match="Sparse data"):
        clone(model).set_params(metric="precomputed").fit(sparse.eye_array(150), y)
