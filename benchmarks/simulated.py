"""Simulated series and tables, each with a different difficulty."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def _build_frame(inputs, target):
    return pd.DataFrame(inputs).add_prefix("x").assign(y=target)


def _sample_ar1(rng, shape, autocorrelation):
    """Return AR(1) noise of SD 1."""
    return lfilter([np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], rng.normal(size=shape), axis=0)


def simulate_random_walk(rng, row_count):
    """The persistence forecast is optimal."""
    return _build_frame(_sample_ar1(rng, (row_count, 3), 0.98), np.cumsum(rng.standard_t(4, row_count)))


def simulate_seasonal(rng, row_count):
    """A noisy yearly cycle of monthly values that grows with its trend."""
    t = np.arange(row_count)
    level = 50 + 0.15 * t + 3 * _sample_ar1(rng, row_count, 0.9)
    return _build_frame(
        np.empty((row_count, 0)), level * (1 + 0.2 * np.sin(t * np.pi / 6) ** 3) + rng.normal(0, 2, row_count)
    )


def simulate_load(rng, row_count):
    """Hourly demand: a daily profile, lower weekend load, heating and cooling."""
    t = np.arange(row_count)
    temperature = 12 + 8 * _sample_ar1(rng, row_count, 0.995) + 4 * np.sin(t * np.pi / 12)
    daily_profile = np.maximum(np.sin((t - 2) * np.pi / 12), 0) * np.where(t // 24 % 7 < 5, 30, 12)
    return _build_frame(
        temperature[:, None],
        100 + daily_profile + 1.5 * np.abs(temperature - 15) + 3 * _sample_ar1(rng, row_count, 0.7),
    )


def simulate_narx(rng, row_count):
    """A nonlinear plant with feedback, measured with noise."""
    u = _sample_ar1(rng, (row_count, 2), 0.8)
    y = np.zeros(row_count)
    for t in range(4, row_count):
        y[t] = 0.7 * y[t - 1] - 0.3 * np.tanh(y[t - 2]) + np.sin(u[t - 2, 0]) + 0.5 * u[t - 1, 1] * u[t - 4, 0]
    return _build_frame(u, y + rng.normal(0, 0.15, row_count))


def simulate_drifting(rng, row_count):
    """A slow, nearly linear plant whose sensors and quality drift."""
    u = _sample_ar1(rng, (row_count, 8), 0.9) + 0.02 * np.cumsum(rng.normal(size=(row_count, 8)), axis=0)
    drive = u[:, 0] - 0.7 * u[:, 1] + np.tanh(u[:, 2]) + 0.1 * u[:, 3] ** 2
    return _build_frame(u, lfilter([0] * 6 + [0.15], [1, -0.85], drive) + 0.4 * _sample_ar1(rng, row_count, 0.99))


def simulate_delayed_plant(rng, row_count, tag_count=40):
    """Eight of the tags act on the target, each after its own dead time and lag, and each less than the one before."""
    u = _sample_ar1(rng, (row_count, tag_count), 0.95)
    y = 0.2 * _sample_ar1(rng, row_count, 0.5)
    for index, delay in enumerate(rng.integers(0, 90, 8)):
        drive = np.tanh(u[:, index]) if index % 2 else u[:, index]
        y += 0.75**index * lfilter([0] * delay + [0.4], [1, -0.6], drive)
    return _build_frame(u, y)


def simulate_noisy_cycle(rng, row_count):
    """Two sinusoids with a signal-to-noise ratio of about 1."""
    t = np.arange(row_count)
    phase = 0.05 * np.cumsum(rng.normal(size=row_count))
    return _build_frame(
        np.empty((row_count, 0)), np.sin(t / 8 + phase) + 0.5 * np.sin(t / 2.7) + rng.normal(0, 0.8, row_count)
    )


def simulate_friedman(rng, row_count):
    """Friedman's first function (1991): five inputs matter and five do not."""
    x = rng.random((row_count, 10))
    signal = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    return _build_frame(x, signal + rng.normal(size=row_count))


def simulate_noisy_linear(rng, row_count):
    """Correlated inputs, each with a small effect."""
    x = rng.normal(size=(row_count, 9)) + rng.normal(size=(row_count, 1))
    return _build_frame(x, x @ np.linspace(-0.3, 0.6, 9) + rng.normal(0, 1.8, row_count))


def simulate_response_surface(rng, row_count):
    """A designed experiment with curvature."""
    x = rng.choice([-1, -0.5, 0, 0.5, 1], (row_count, 4))
    return _build_frame(
        x, 2 * x[:, 0] - 3 * x[:, 1] ** 2 + 2 * x[:, 0] * x[:, 2] + x[:, 3] + rng.normal(0, 0.5, row_count)
    )


def simulate_thresholds(rng, row_count):
    """Skewed inputs, jumps and heavy-tailed noise: a task that suits tree models."""
    x = rng.lognormal(size=(row_count, 8))
    signal = 2 * (x[:, 0] > 1) * np.log(x[:, 1]) + 2 * (x[:, 2] < 0.6) + np.minimum(x[:, 3], 2)
    return _build_frame(x, signal + 0.5 * rng.standard_t(4, row_count))


# name: (generator, training rows, horizon). Horizon 0 is a soft sensor, and None a table.
TASKS = {
    "random-walk": (simulate_random_walk, 600, 3),
    "seasonal": (simulate_seasonal, 140, 1),
    "load": (simulate_load, 3000, 12),
    "narx": (simulate_narx, 900, 0),
    "drifting": (simulate_drifting, 1500, 0),
    "noisy-cycle": (simulate_noisy_cycle, 800, 2),
    "friedman-70": (simulate_friedman, 70, None),
    "friedman-600": (simulate_friedman, 600, None),
    "noisy-linear": (simulate_noisy_linear, 60, None),
    "response-surface": (simulate_response_surface, 30, None),
    "thresholds": (simulate_thresholds, 900, None),
}


def write_task(task_name: str, directory: Path, seed: int) -> dict:
    """Write a task's file, and return a config that leaves all but the task itself to the defaults."""
    generator, row_count, horizon = TASKS[task_name]
    test_row_count = 1000 if horizon is None else row_count // 2
    generator(np.random.default_rng(seed), row_count + test_row_count).to_csv(directory / "task.csv", index=False)
    config = {
        "data": {"path": directory / "task.csv"},
        "split": {"test": test_row_count / (row_count + test_row_count)},
    }
    return config if horizon is None else config | {"window": {"horizon": horizon}}
