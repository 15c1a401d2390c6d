"""The rival networks from PyTorch: one recurrent layer and a linear output, trained by Adam with early stopping."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import numpy as np
import torch

# In batches, so that the cost does not grow with the row count.
_MAX_STEP_COUNT = 4000
_EARLY_STOPPING_STEP_COUNT = 400
_VALIDATION_INTERVAL = 25


def _fit_network(
    layer_class: type,
    x: np.ndarray,
    y: np.ndarray,
    validation: tuple[np.ndarray, np.ndarray],
    seed: int,
    hidden: int,
    rate: float,
) -> Callable[[np.ndarray], np.ndarray]:
    """`x` is [rows, length, features], and `y` is [rows, outputs] with NaN where there is no label."""
    rng = np.random.default_rng(seed)
    layers = torch.nn.ModuleList(
        [layer_class(x.shape[2], hidden, batch_first=True), torch.nn.Linear(hidden, y.shape[1])]
    )
    for weights in layers.parameters():  # PyTorch's default initialization, without its global generator
        weights.data = _to_tensor(rng.uniform(-1, 1, weights.shape) / hidden**0.5)
    optimizer = torch.optim.Adam(layers.parameters(), rate)
    inputs = _to_tensor(x)
    labels = _to_tensor(np.nan_to_num(y))
    label_mask = _to_tensor(~np.isnan(y))
    best_error = np.inf
    best_step = 0
    best_layers = layers
    for step in range(1, _MAX_STEP_COUNT + 1):
        batch_indices = torch.as_tensor(rng.choice(len(x), min(len(x), 64), replace=False))
        optimizer.zero_grad()
        (
            label_mask[batch_indices] * (_forward(layers, inputs[batch_indices]) - labels[batch_indices]) ** 2
        ).mean().backward()
        torch.nn.utils.clip_grad_norm_(layers.parameters(), 1.0)
        optimizer.step()
        if step % _VALIDATION_INTERVAL == 0:
            if (error := np.nansum((_predict_windows(layers, validation[0]) - validation[1]) ** 2)) < best_error:
                best_error = error
                best_step = step
                best_layers = deepcopy(layers)
            if step - best_step >= _EARLY_STOPPING_STEP_COUNT:
                break
    return partial(_predict_windows, best_layers)


fit_lstm = partial(_fit_network, torch.nn.LSTM)
fit_gru = partial(_fit_network, torch.nn.GRU)


def _forward(layers: torch.nn.ModuleList, windows: torch.Tensor) -> torch.Tensor:
    return layers[1](layers[0](windows)[0][:, -1])


def _predict_windows(layers: torch.nn.ModuleList, windows: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return _forward(layers, _to_tensor(windows)).numpy()


def _to_tensor(values: np.ndarray) -> torch.Tensor:
    return torch.as_tensor(values, dtype=torch.float32)
