import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import chi2

from psoreg.config.window import WindowSpec
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.stage import Feature
from psoreg.stages.lag_features import LagFeatures
from psoreg.stages.novelty_detector import NoveltyDetector
from psoreg.training.novelty import fit_novelty_detector

SERIES = WindowSpec(horizon=0, steps=1, target_delay=1, target_history=True)


def fit_detector(x, window=None, features=None):
    """Fit a detector to the rows of `x`, and round-trip it through JSON."""
    features = features or [Feature(column=f"x{index}", role="input") for index in range(x.shape[1])]
    detector = fit_novelty_detector(Pipeline.model_construct(stages=[LagFeatures(features=features)], window=window), x)
    return detector and NoveltyDetector.model_validate_json(detector.model_dump_json())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("row_count", "column_count", "autocorrelation"),
    [(20, 3, 0), (100, 10, 0), (1000, 4, 0), (80, 200, 0), (600, 4, 0.95)],
)
def test_false_alarm_rate_is_below_one_percent(rng, row_count, column_count, autocorrelation):
    false_alarm_rates = []
    for _ in range(10):
        x = lfilter([1], [1, -autocorrelation], rng.normal(size=(row_count + 2000, column_count)), axis=0)
        false_alarm_rates.append(
            np.mean(fit_detector(x[:row_count], SERIES if autocorrelation else None).compute_scores(x[row_count:]) > 1)
        )
    assert np.mean(false_alarm_rates) < 0.01


def test_score_of_gaussian_rows_is_the_mahalanobis_distance(rng):
    covariance = np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 4]])
    x, new_rows = (rng.multivariate_normal(np.zeros(3), covariance, row_count) for row_count in (4000, 50))
    expected = np.sqrt((3 * new_rows @ np.linalg.inv(covariance) * 3 * new_rows).sum(axis=1) / chi2.ppf(0.996, 3))
    np.testing.assert_allclose(fit_detector(x).compute_scores(3 * new_rows), expected, rtol=0.1)


@pytest.mark.parametrize("extra_column_count", [3, 60])
def test_columns_that_violate_a_correlation_are_named(rng, extra_column_count):
    x = rng.normal(size=(1000, 3)) @ rng.normal(size=(3, 2 + extra_column_count)) + 0.3 * rng.normal(
        size=(1000, 2 + extra_column_count)
    )
    x[:, :2] = rng.normal(size=(1000, 1)) + 0.03 * rng.normal(size=(1000, 2))
    new_rows = np.zeros((2, 2 + extra_column_count))
    new_rows[0, :2] = (1.5, -1.5)
    new_rows[1, 3] = 20
    detector = fit_detector(x)
    codes, names = detector.find_novel_columns(new_rows)
    assert (detector.compute_scores(new_rows) > 1).all()
    assert [names[code] for code in codes] == [["x0", "x1"], ["x3"]]


def test_region_between_clusters_is_novel(rng):
    x = rng.normal(size=(300, 3)) + rng.choice([-8, 8], (300, 1))
    assert list(fit_detector(x).compute_scores(np.outer([-8, 0, 8], np.ones(3))) > 1) == [False, True, False]


def test_row_that_violates_a_constant_sum_is_novel(rng):
    detector = fit_detector(rng.dirichlet([4, 4, 4], 200))
    assert list(detector.compute_scores(np.array([[0.33, 0.33, 0.33], [0.4, 0.4, 0.4]])) > 1) == [False, True]


def test_category_is_scored_jointly_with_numeric_features(rng):
    is_hot = rng.random(300) < 0.5
    features = [Feature(column="grade", role="input", category=label) for label in "AB"]
    x = np.c_[is_hot, ~is_hot, 20 * is_hot + rng.normal(size=300)]
    detector = fit_detector(x, features=[*features, Feature(column="heat", role="input")])
    assert list(detector.compute_scores(np.array([[1.0, 0, 20], [0, 1, 20]])) > 1) == [False, True]


def test_calendar_features_are_not_scored(rng):
    wave = Feature(column="time", role="calendar", wave=("hour", "sin"))
    x = rng.normal(size=(100, 2))
    assert fit_detector(x, SERIES, [wave, Feature(column="y", role="target", lag=1)]).columns == ["y"]
    assert fit_detector(x[:, :1], SERIES, [wave]) is None


def test_scores_are_finite_for_constant_columns_and_outliers():
    detector = fit_detector(np.ones((6, 2)))
    inlier_score, outlier_score = detector.compute_scores(np.array([[1, 1], [1, 1e300]]))
    assert inlier_score < 1 < outlier_score < np.inf
    assert (
        detector.compute_scores(np.empty((0, 2))).shape
        == detector.find_novel_columns(np.empty((0, 2)))[0].shape
        == (0,)
    )
