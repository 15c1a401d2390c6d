"""The optimized code paths for long files give the same results as the reference ones."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from psoreg.data.samples import gather_windows
from psoreg.network.ensemble import Ensemble, Linear, Member, OutputClipper
from psoreg.network.initialization import init_small_weights
from psoreg.network.layout import Layout
from psoreg.pipeline.windows import is_in_window
from psoreg.threads import limit_threads, run_in_threads

RNG = np.random.default_rng(0)
X = RNG.normal(size=(110_000, 3))
LAYOUTS = [Layout(5, 3, 4, 2, delays=(1, 2))] * 2 + [Layout(3, 3, 6, 2, hidden2=2, activation="relu")]
ENSEMBLE = Ensemble(
    members=[Member(layout=layout, weights=init_small_weights(layout, RNG), ensemble_weight=0.4) for layout in LAYOUTS],
    linear=Linear(slopes=RNG.normal(size=(4, 3, 2)), intercept=np.ones(2)),
    clipper=OutputClipper(feature_range=[[-2] * 3, [2] * 3], output_range=[[-1, -2], [1, 2]]),
)


@pytest.mark.parametrize(
    "row_indices, tolerance",
    [(np.arange(4, len(X)), 2e-6), (np.arange(4, 20_000), 1e-12), (RNG.permutation(np.arange(4, 900))[:600], 1e-12)],
)
def test_blockwise_prediction_matches_explicit_windows_for_any_thread_count(row_indices, tolerance):
    with limit_threads(1):
        single_threaded = ENSEMBLE.predict_with_variance(X, row_indices)
    with limit_threads(3):
        assert_array_equal(ENSEMBLE.predict_with_variance(X, row_indices), single_threaded)
    assert_allclose(single_threaded, ENSEMBLE.evaluate(gather_windows(X, row_indices, 5)), atol=tolerance, rtol=0)


def test_extreme_value_does_not_overflow_in_a_long_file():
    x = X.copy()
    x[500, 1] = 1e300
    assert np.isfinite(ENSEMBLE.predict(x, np.arange(4, len(x)))).all()


@pytest.mark.parametrize("jobs", [1, 3])
def test_jobs_is_the_number_of_threads(jobs):
    barrier = threading.Barrier(jobs, timeout=30)
    thread_ids = set()
    with limit_threads(jobs):
        run_in_threads(lambda _: (barrier.wait(), thread_ids.add(threading.get_ident())), range(6))
    assert len(thread_ids) == jobs


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.booleans(), min_size=1, max_size=20), st.integers(-4, 4), st.integers(0, 6))
def test_mask_propagates_to_every_row_whose_window_contains_it(mask, min_lag, lag_span):
    max_lag = min_lag + lag_span
    expected = [any(min_lag <= row - index <= max_lag for index in np.flatnonzero(mask)) for row in range(len(mask))]
    assert is_in_window(np.array(mask), min_lag, max_lag).tolist() == expected
