import numpy as np
import pandas as pd
import pytest

from psoreg.config import load_config
from psoreg.files.loader import load_records
from psoreg.fitting.ridge import fit_ridge_baseline
from psoreg.model.fit_result import FitResult
from psoreg.training.prepare import prepare_dataset


@pytest.fixture
def make_linear_fit():
    """Prepare a DataFrame and fit it by ridge regression, which needs no search and has known answers."""

    def fit_ridge(frame, settings=None):
        config = load_config({"data": {"path": "unused.csv"}}, settings)
        plan, dataset = prepare_dataset(config, load_records(config.data, frame))
        fit = FitResult(
            **fit_ridge_baseline(plan, dataset.training)._asdict(),
            selected_settings={},
            history=pd.DataFrame(),
            trials=pd.DataFrame(),
            learning_curve=pd.DataFrame({"epoch": [0, 1], "train": [1.0, 0.5], "validation": np.nan}),
            training_count=0,
            epoch_count=0,
            timed_out=False,
        )
        return plan, dataset, fit

    return fit_ridge
