import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def special_names():
    """Column names with special meaning in HTML, Matplotlib, Rich or a spreadsheet. The last is the target."""
    return ["$x^$", "<b>bold</b>", "[red]hot", "--><script>alert(1)</script>", "=1+1", "炉膛温度", "烟气含氧量 <i>%"]


@pytest.fixture
def special_names_config(write_config, special_names):
    values = np.random.default_rng(0).normal(size=(200, len(special_names)))
    values[:, -1] = 0.1 * values[:, -1] + np.tanh(values[:, :-1]).sum(axis=1) - 5
    return write_config(pd.DataFrame(values, columns=special_names))
