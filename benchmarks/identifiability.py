"""Count the false alarms and misses of the tests for unidentifiable gains, on simulated plants.

The tests get each plant's true gains with the other inputs held, so no network is trained.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from psoreg.evaluation.effects.identifiability import diagnose_series

Generator = np.random.Generator


class Plant(NamedTuple):
    inputs: list[np.ndarray]
    target: np.ndarray
    gains: list[float]


def apply_lag(signal: np.ndarray, pole: float, delay: int = 0) -> np.ndarray:
    return lfilter([0] * delay + [1 - pole], [1, -pole], signal)


def sample_noise(rng: Generator, row_count: int, pole: float = 0) -> np.ndarray:
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=row_count))


def sample_input(rng: Generator, row_count: int) -> np.ndarray:
    """Return random steps, binary steps or coloured noise, with an SD near 1."""
    steps = rng.normal(size=row_count + 1)[np.cumsum(rng.random(row_count) < 1 / rng.uniform(5, 30))]
    return [steps, np.sign(steps), sample_noise(rng, row_count, rng.choice([0, 0.8, 0.95]))][rng.integers(3)]


def sample_disturbance(rng: Generator, row_count: int) -> np.ndarray:
    return rng.choice([0.02, 0.1, 0.3]) * sample_noise(rng, row_count, rng.choice([0, 0.9, 0.99]))


def apply_random_lag(rng: Generator, signal: np.ndarray, min_delay: int = 0) -> np.ndarray:
    return apply_lag(signal, rng.uniform(0.5, 0.95), rng.choice([min_delay, 1, 2, 8]))


def simulate_open_loop(rng: Generator, row_count: int, kind: str) -> Plant:
    inputs = [sample_input(rng, row_count) for _ in range(3)]
    if kind == "correlated":
        common = sample_input(rng, row_count)
        inputs = [common * rng.uniform(0.5, 2) + values * rng.uniform(0.2, 1) for values in inputs]
    gains = rng.choice([-1, 1], 3) * rng.uniform(0.3, 1.5, 3)
    target = sum(gain * apply_random_lag(rng, values) for gain, values in zip(gains, inputs, strict=True))
    if kind == "slow":
        target = apply_lag(target, 0.99)
        return Plant(inputs, target + 0.02 * rng.normal(size=row_count), list(gains))
    if kind == "saturating":
        target = 1.5 * np.tanh(target / 1.5)
    if kind == "drifting":
        target += np.cumsum(0.05 * rng.normal(size=row_count))
    if kind == "noisy":
        inputs = [values + 0.2 * rng.normal(size=row_count) for values in inputs]
    return Plant(inputs, target + sample_disturbance(rng, row_count), list(gains))


def simulate_mediator(rng: Generator, row_count: int) -> Plant:
    moved, other = (sample_input(rng, row_count) for _ in range(2))
    follower = -apply_random_lag(rng, moved, 1) + sample_disturbance(rng, row_count)
    gains = [rng.choice([0.3, 0, -0.5]), 1, 0.5]
    target = apply_random_lag(rng, np.dot(gains, [moved, follower, other])) + 0.05 * rng.normal(size=row_count)
    return Plant([moved, follower, other], target, gains)


def simulate_closed_loop(rng: Generator, row_count: int, kind: str) -> Plant:
    """A first-order plant with a gain of 2 under P or PI control."""
    pole = rng.uniform(0.8, 0.95)
    proportional_gain = rng.uniform(0.4, 1)
    integral_gain = rng.choice([0, 0.05, 0.1])
    delay = rng.integers(1, 3)
    disturbance = 0.2 * sample_noise(rng, row_count, 0.95) + 0.01 * rng.normal(size=row_count)
    setpoint = 0.3 * sample_input(rng, row_count) * (kind == "setpoint")
    dither = rng.choice([0.01, 0.1]) * sample_input(rng, row_count) * (kind == "dither")
    valve, level = np.zeros((2, row_count))
    state = 0.0
    integral = 0.0
    for row in range(row_count):
        state = pole * state + 2 * (1 - pole) * valve[row - delay]
        level[row] = state + disturbance[row]
        integral += setpoint[row] - level[row]
        valve[row] = proportional_gain * (setpoint[row] - level[row]) + integral_gain * integral + dither[row]
    return Plant([valve], level, [2])


def simulate_integrator(rng: Generator, row_count: int) -> Plant:
    inflow, outflow = (sample_input(rng, row_count) for _ in range(2))
    level = 0.05 * np.cumsum(apply_random_lag(rng, inflow) - outflow + sample_disturbance(rng, row_count))
    return Plant([inflow, outflow], level + 0.02 * rng.normal(size=row_count), [np.nan, np.nan])


PLANTS: dict[str, tuple[Callable[[Generator, int], Plant], str | None]] = {
    **{
        f"open loop, {kind}": (partial(simulate_open_loop, kind=kind), None)
        for kind in ("independent", "correlated", "noisy", "saturating", "drifting", "slow")
    },
    "mediator": (simulate_mediator, "mediator"),
    **{
        f"closed loop, {kind}": (partial(simulate_closed_loop, kind=kind), "feedback")
        for kind in ("unexcited", "setpoint", "dither")
    },
    "integrator": (simulate_integrator, "integrator"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--horizon", type=int, default=1)
    arguments = parser.parse_args()
    row_count = arguments.rows
    for name, (simulate_plant, expected_cause) in PLANTS.items():
        miss_count = 0
        false_alarms = []
        rates = []
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            plant = simulate_plant(np.random.default_rng(seed), row_count)
            inputs = ["u", "v", "w"][: len(plant.inputs)]
            series = np.column_stack([*plant.inputs, plant.target])
            gains = np.array([plant.gains])
            diagnoses = diagnose_series(series, np.arange(row_count), inputs, ["y"], gains, arguments.horizon)
            first = diagnoses.get(("y", "u"))
            miss_count += bool(expected_cause) and not first
            rates += [first.rate] if first and first.rate and expected_cause else []
            causes = {diagnosis.cause for diagnosis in diagnoses.values()} - {expected_cause}
            if expected_cause == "mediator":
                causes |= {diagnosis.cause for (_, column), diagnosis in diagnoses.items() if column != "u"}
            false_alarms += [min(causes)] if causes else []
        counts = {cause: false_alarms.count(cause) for cause in sorted(set(false_alarms))}
        rate_text = f"; rate 0.05 found as {np.quantile(rates, [0.05, 0.5, 0.95]).round(4)}" if rates else ""
        print(f"{name}: {miss_count} misses, false alarms {counts or 0}, of {arguments.seeds}{rate_text}")


if __name__ == "__main__":
    main()
