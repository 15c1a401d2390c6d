"""Combinations of settings that make no sense. They are refused as the config is read."""

from typing import Literal

from psoreg.config.base import get_bounding_values
from psoreg.config.schema import Config
from psoreg.config.window import Window
from psoreg.errors import ConfigError


def resolve_state_space(config: Config) -> Literal["always", "never", "try"]:
    """A simulation tries both of its models, unless the config has a setting that only one of them can obey."""
    state_space_only, narx_only = _list_simulator_settings(config)
    if not (config.window and config.window.free_run) or any(is_set for _, is_set in narx_only):
        return "never"
    return "always" if any(is_set for _, is_set in state_space_only) else "try"


def _list_simulator_settings(config: Config) -> tuple[list[tuple[str, object]], list[tuple[str, object]]]:
    """Return the settings that only the state-space network obeys, and those that only the NARX model does."""
    network = config.network
    algorithms = set(get_bounding_values(config.trainer.algorithm)) - {None}
    state_space_only: list[tuple[str, object]] = [
        ("network.type: elman", network.type == "elman"),
        ("network.states", network.states),
        ("trainer.algorithm: lm", "lm" in algorithms),
    ]
    narx_only: list[tuple[str, object]] = [
        ("network.type: bp", network.type == "bp"),
        ("network.activation other than tanh", set(get_bounding_values(network.activation)) - {None, "tanh"}),
        ("network.start: nguyen-widrow", network.start == "nguyen-widrow"),
        ("trainer.algorithm other than lm", algorithms - {"lm"}),
        ("trainer.sparse: true", config.trainer.sparse),
        ("metric: mae", config.metric == "mae"),
    ]
    return state_space_only, narx_only


def check_conflicts(config: Config) -> None:
    window = config.window or Window()
    network = config.network
    for name, delays in window.delays.items():
        if min(delays, default=-1) < window.horizon:
            raise ConfigError(f"window.delays: give {name!r} a delay of at least window.horizon, {window.horizon}.")
    has_history = window.horizon > 0 or window.free_run if window.target_history is None else window.target_history
    logistic = "network.output: logistic", network.output == "logistic"
    shuffled = "split.mode: shuffled", config.split.mode == "shuffled"
    adapt = "window.adapt: true", window.adapt
    wavelet = "window.wavelet", window.wavelet
    piecewise = "network.encoding: piecewise", "piecewise" in get_bounding_values(network.encoding)
    free_run = "window.free_run", window.free_run
    no_history = "window.target_history: false (the default with horizon 0)", not has_history
    # A simulation is one hidden layer with a linear path, trained through its feedback by gradients alone.
    not_in_simulation = [
        ("window.steps above 1", window.steps > 1),
        ("network.hidden2", network.hidden2),
        piecewise,
        ("network.linear_path: false", network.linear_path is False),
        ("trainer.algorithm: br or adam", {"br", "adam"} & set(get_bounding_values(config.trainer.algorithm))),
        ("network.context_delays", network.context_delays != [1]),
        ("trainer.chunk", config.trainer.chunk != "auto"),
        ("pso.optimize: weights or both", config.pso.optimize in ("weights", "both")),
    ]
    # The medians of wavelet bands do not add up to the target's, and the median of a 0/1 target is no probability.
    least_squares_only = [
        ("trainer.algorithm: lm or br", {"lm", "br"} & set(get_bounding_values(config.trainer.algorithm))),
        ("pso.weights.loss: mse", config.pso.weights.loss == "mse"),
        wavelet,
        logistic,
    ]
    fixed_test_sets = [("data.test_path", config.data.test_path), ("split.test_groups", config.split.test_groups)]
    exclusions: list[tuple[tuple[str, object], list]] = [
        (free_run, [*not_in_simulation, no_history, adapt, wavelet, shuffled, logistic]),
        (("window.seasons", window.seasons), [no_history, wavelet, free_run, logistic]),
        (logistic, [("logarithm: true", config.logarithm), wavelet, adapt]),
        (logistic, [("network.linear_path: true", network.linear_path is True)]),
        (adapt, [shuffled]),
        # In each of these an input also reaches the prediction by a path whose sign is not constrained.
        (("network.monotonic", network.monotonic), [adapt, wavelet, free_run, ("window.seasons", window.seasons)]),
        (("window.delays", window.delays), [("window.max_delay", window.max_delay)]),
        (("window.direct: true", window.direct), [adapt]),
        (("metric: mae", config.metric == "mae"), least_squares_only),
        (("split.test", config.split.test), fixed_test_sets),
        (
            ("split.test_from", config.split.test_from),
            [*fixed_test_sets, shuffled, ("split.test", config.split.test is not None)],
        ),
    ]
    if window.free_run:
        state_space_only, narx_only = _list_simulator_settings(config)
        exclusions += [((f"{name} in a simulation", is_set), narx_only) for name, is_set in state_space_only]
    elif network.states:
        raise ConfigError("network.states has no effect unless window.free_run is true. Set that, or remove it.")
    for (setting, is_set), others in exclusions:
        for other_setting, is_other_set in others:
            if is_set and is_other_set:
                raise ConfigError(f"{other_setting} cannot be combined with {setting}. Remove one of them.")
