import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def hourly_plant():
    """400 hourly rows; the first 280 are the training rows."""
    rng = np.random.default_rng(0)
    a, b = rng.uniform(size=(2, 400)).round(4)
    y = (5 + 2 * a - b + 0.05 * rng.normal(size=400)).round(4)
    return pd.DataFrame({"time": pd.date_range("2024", periods=400, freq="h"), "a": a, "b": b, "y": y})
