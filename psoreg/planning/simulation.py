"""The defaults of a simulation's state-space Elman network. They depend on the size of the training data alone."""

import numpy as np

from psoreg.config import Config, Range, SearchDomain, get_bounding_values
from psoreg.config.search import Inertia
from psoreg.data.samples import TrainingSet
from psoreg.fitting.integrators import compute_decay_statistics
from psoreg.fitting.space import round_significant
from psoreg.fitting.state_space import REFIT_EPOCH_FRACTION, estimate_step_seconds, select_folds

_ENCODER_LENGTH_RANGE = (10, 20)
_ROWS_PER_ENCODER_ROW = 100
_MAX_SEARCH_ROW_COUNT = 4000
_MAX_FINAL_ROW_COUNT = 12_000
_SEARCH_ROUND_COUNT = 4
_SEARCH_SECONDS = 6
_FINAL_SECONDS = 12
_FINALIST_COUNT = 4
_MIN_TIME_CONSTANT_COUNT = 10
_SLOW_DECAY_RANGE = (0.02, 0.1)  # the errors of so slow a plant are worth a few dozen independent ones
_DEFAULTS = Config.model_construct(data=None)  # type: ignore[arg-type]


def choose_encoder_length(row_count: int) -> int:
    """Return the measured rows from which the first state is estimated. More of them need more training rows."""
    return int(np.clip(row_count // _ROWS_PER_ENCODER_ROW, *_ENCODER_LENGTH_RANGE))


def fill_state_space_defaults(config: Config, training: TrainingSet) -> Config:
    """Return the config with the search space and the budget of a state-space network."""
    row_count = len(training.row_indices)
    size = np.log(np.clip(row_count, 1000, 8000) / 1000) / np.log(8)  # from 0 to 1
    is_searched = config.pso.optimize != "none"
    length = config.get_value("window.length")
    if isinstance(length, SearchDomain):
        bounds = get_bounding_values(length)
        length = min(max(choose_encoder_length(row_count), min(bounds)), max(bounds))
    config = config.replace_values(
        {
            "window.length": length,
            "network.hidden2": 0,
            "network.activation": "tanh",
            "network.linear_path": True,
            "trainer.algorithm": "lm",
        }
    )
    target_count = training.bands.shape[2]
    # A record of a few time constants supports only a small network, however many rows it has. That can train on more.
    is_slow = compute_decay_statistics(training, length).max() < _MIN_TIME_CONSTANT_COUNT
    state_counts = (1, 2 + target_count) if is_slow else (2, round(3 + target_count + 4 * size))
    decays = _SLOW_DECAY_RANGE if is_slow else [count / min(row_count, _MAX_FINAL_ROW_COUNT) for count in (2, 100)]
    hidden_counts = (3, 6) if is_slow else (4, round(10 + 2 * size))
    config = config.fill_defaults(
        {
            "network.states": Range(min=state_counts[0], max=state_counts[1], log=bool(is_slow))
            if is_searched
            else state_counts[0] + 1,
            "network.hidden": Range(min=hidden_counts[0], max=hidden_counts[1], log=True) if is_searched else 6,
            "trainer.weight_decay": Range(min=round_significant(decays[0]), max=round_significant(decays[1]), log=True)
            if is_searched
            else round_significant(np.sqrt(np.prod(decays))),
            "network.refit": len(training.folds) > 1,
            "network.ensemble": _FINALIST_COUNT if is_searched else 1,
            "trainer.epochs": round(39 + 21 * size),
            "trainer.patience": "auto",
            "pso.iterations": _SEARCH_ROUND_COUNT - 1,
            "pso.w": Inertia(start=0.5, end=0.2),
            "pso.vmax": 0.5,
        }
    )
    for key, max_count in (("pso.max_rows", _MAX_SEARCH_ROW_COUNT), ("trainer.max_rows", _MAX_FINAL_ROW_COUNT)):
        if config.get_value(key) == _DEFAULTS.get_value(key):
            config = config.replace_values({key: max_count * (3 if is_slow else 1)})

    folds = select_folds(training)
    typical = {key: np.mean(get_bounding_values(config.get_value(key))) for key in ("network.states", "network.hidden")}

    def estimate_epoch_seconds(max_rows: int) -> float:
        return len(folds) * estimate_step_seconds(typical, training, min(len(folds[0].train_rows), max_rows))

    epochs = config.get_value("trainer.epochs")
    candidate_count = _SEARCH_SECONDS / (epochs * estimate_epoch_seconds(config.pso.max_rows))
    final_seconds = _FINALIST_COUNT * (1 + 2 * REFIT_EPOCH_FRACTION) * estimate_epoch_seconds(config.trainer.max_rows)
    return config.fill_defaults(
        {
            "pso.swarm": int(np.clip(candidate_count / _SEARCH_ROUND_COUNT, 4, 10)),
            "trainer.final_epochs": epochs + int(min(size * _FINAL_SECONDS / final_seconds, 3 * epochs)),
        }
    )
