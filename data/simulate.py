"""Write the simulated samples beside this file. No real plant or laboratory is behind them."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def apply_lag(signal: np.ndarray, pole: float, delay: int = 0) -> np.ndarray:
    """Pass a signal through a dead time and a first-order lag."""
    return signal[0] + lfilter([0] * delay + [1 - pole], [1, -pole], signal - signal[0])


def simulate_boiler(rng: np.random.Generator, row_count: int = 1500) -> pd.DataFrame:
    """A coal boiler logged every five minutes. Flue-gas oxygen follows the excess air, with delay and saturation."""

    def sample_setpoints(low: float, high: float, mean_duration: int) -> np.ndarray:
        return rng.uniform(low, high, row_count)[np.cumsum(rng.random(row_count) < 1 / mean_duration)]

    coal = apply_lag(sample_setpoints(32, 58, mean_duration=14), pole=0.6) + rng.normal(0, 0.4, row_count)
    air = 7.2 * apply_lag(coal, pole=0.3) * apply_lag(
        sample_setpoints(1.08, 1.5, mean_duration=7), pole=0.5
    ) + rng.normal(0, 3, row_count)
    excess = air / (7.2 * coal)
    furnace = apply_lag(820 + 5.5 * coal - 160 * (excess - 1.1), pole=0.7, delay=1) + rng.normal(0, 3, row_count)
    unburnt = 1.2 / (1 + np.exp((furnace - 1010) / 18))  # a cool furnace burns less of its oxygen
    oxygen = apply_lag(21 * (1 - 1 / excess) + unburnt, pole=0.5, delay=2) + rng.normal(0, 0.12, row_count)
    return pd.DataFrame(
        {
            "timestamp": pd.date_range("2024-03-01", periods=row_count, freq="5min"),
            "air": air.round(1),
            "coal": coal.round(2),
            "furnace_temp": furnace.round(1),
            "oxygen": oxygen.round(3),
        }
    )


def simulate_reactor(rng: np.random.Generator, row_count: int = 800) -> pd.DataFrame:
    """Independent batches of A -> B -> C. The yield of B peaks where its formation and its decay balance."""
    temperature = rng.uniform(60, 110, row_count)
    minutes = rng.uniform(15, 120, row_count)
    catalyst = rng.uniform(0.5, 3, row_count)
    ph = rng.uniform(5, 9, row_count)
    formation_rate = 0.03 * np.exp((temperature - 85) / 22) * catalyst**0.7
    decay_rate = 0.004 * np.exp((temperature - 85) / 15) * (1 + 0.25 * (ph - 7) ** 2)
    yield_fraction = (
        formation_rate
        / (decay_rate - formation_rate)
        * (np.exp(-formation_rate * minutes) - np.exp(-decay_rate * minutes))
    )
    return pd.DataFrame(
        {
            "temperature": temperature.round(1),
            "minutes": minutes.round(),
            "catalyst": catalyst.round(2),
            "ph": ph.round(1),
            "yield": (100 * yield_fraction + rng.normal(0, 1.5, row_count)).clip(0).round(1),
        }
    )


def simulate_demand(rng: np.random.Generator, day_count: int = 112) -> pd.DataFrame:
    """An office building's hourly power demand, which follows the working week, holidays and the weather."""
    time = pd.date_range("2024-03-04", periods=24 * day_count, freq="h")
    hour = time.hour.to_numpy()
    day = np.arange(len(time)) // 24
    holiday = ((rng.random(day_count) < 0.07)[day] & (time.day_of_week < 5)).astype(int)
    is_closed = (time.day_of_week >= 5) | (holiday == 1)
    temperature_offset = 0.02 * day + apply_lag(rng.normal(0, 12, len(time)) * (day > 0), pole=0.98)
    occupancy_load = np.where(is_closed, 35, 150) * np.exp(-(((hour - 13) / 5) ** 4))
    cooling = 7 * temperature_offset * (1 + np.cos(2 * np.pi * (hour - 15) / 24)) / 2
    power = 120 + occupancy_load + cooling + apply_lag(rng.normal(0, 6, len(time)), pole=0.6)
    measured = np.where(day < day_count - 1, power.round(1), np.nan)  # the last day is unmeasured
    return pd.DataFrame({"time": time, "holiday": holiday, "demand": measured})


def simulate_column(rng: np.random.Generator, row_count: int = 3000) -> pd.DataFrame:
    """A distillation column that slowly fouls, logged every half hour. A lab measures its impurity every four hours."""
    feed, reflux, steam = (apply_lag(rng.normal(size=row_count), pole=0.93) * 4 for _ in range(3))
    fouling = np.cumsum(rng.normal(0, 0.012, row_count))
    separation = apply_lag(0.5 * reflux - 0.35 * feed, pole=0.75, delay=2) + apply_lag(0.25 * steam, pole=0.5)
    impurity = 2.2 - 1.1 * np.tanh(separation) + fouling + rng.normal(0, 0.03, row_count)
    return pd.DataFrame(
        {
            "time": pd.date_range("2024-05-01", periods=row_count, freq="30min"),
            "feed": (120 + 8 * feed).round(1),
            "reflux": (64 + 5 * reflux).round(1),
            "steam": (18 + 1.2 * steam).round(2),
            "impurity": np.where(np.arange(row_count) % 8 == 0, impurity.round(2), np.nan),
        }
    )


def simulate_plant_exports(rng: np.random.Generator, row_count: int = 3000) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The historian and the lab of a fouling column, which is shut down three times. Wind disturbs its air cooler."""
    feed, reflux, steam = (apply_lag(rng.normal(size=row_count), pole=0.93) * 4 for _ in range(3))
    flows = {"feed (t/h)": 120 + 8 * feed, "reflux (t/h)": 64 + 5 * reflux, "steam (t/h)": 18 + 1.2 * steam}
    wind = np.cumsum(rng.normal(0, 15, row_count)) % 360
    reflux_ratio = flows["reflux (t/h)"] / flows["feed (t/h)"]
    separation = apply_lag(11 * (reflux_ratio - 0.53), pole=0.75, delay=2) + apply_lag(0.25 * steam, pole=0.5)
    separation += apply_lag(0.2 * np.cos(np.radians(wind)), pole=0.5)
    fouling = np.cumsum(rng.normal(0, 0.012, row_count))
    impurity = 2.6 - 1.1 * np.tanh(separation) + fouling + rng.normal(0, 0.03, row_count)

    is_stopped = np.zeros(row_count, bool)
    for start, duration in [(610, 96), (1490, 60), (2700, 40)]:
        is_stopped[start : start + duration] = True
    time = pd.date_range("2024-05-01", periods=row_count, freq="30min")
    historian = pd.DataFrame({"time": time})
    for name, values in flows.items():  # a flow meter shows some noise at rest
        historian[name] = np.where(is_stopped, rng.uniform(0, 0.4, row_count), values).round(2)
    historian["wind (deg)"] = wind.astype(int)
    historian["steam (t/h)"] = historian["steam (t/h)"].astype(object).mask(rng.random(row_count) < 0.002, "Bad")

    # A sample is due every four hours, and is taken up to half an hour early. None is taken during a shutdown.
    rows = np.arange(8, row_count, 8)
    rows = rows[~is_stopped[rows]]
    sample_times = time[rows] - pd.to_timedelta(rng.integers(0, 30, len(rows)), "min")
    lab = pd.DataFrame(
        {
            "sample": [f"S{number:04}" for number in range(1, len(rows) + 1)],
            "sampled": sample_times.strftime("%d.%m.%Y %H:%M"),
            "impurity": impurity[rows].round(2),
        }
    )
    return historian, lab


def simulate_tanks(rng: np.random.Generator, row_count: int = 1500) -> pd.DataFrame:
    """A pump fills a tank that drains into a second one. Each outflow is proportional to sqrt(level)."""
    pump = rng.uniform(1.5, 6, row_count)[np.cumsum(rng.random(row_count) < 1 / 25)]
    upper = 4.0
    lower = 4.0
    levels = []
    for flow in pump:
        levels.append(lower)
        transfer = 0.35 * upper**0.5
        upper = upper + 0.2 * flow - transfer
        lower = lower + transfer - 0.32 * lower**0.5
    level = np.array(levels) + rng.normal(0, 0.03, row_count)
    return pd.DataFrame({"seconds": 4 * np.arange(row_count), "pump": pump.round(2), "level": level.round(3)})


if __name__ == "__main__":
    directory = Path(__file__).parent
    simulate_boiler(np.random.default_rng(1)).to_csv(directory / "boiler.csv", index=False)
    simulate_reactor(np.random.default_rng(2)).to_excel(directory / "reactor.xlsx", index=False, sheet_name="simulated")
    simulate_demand(np.random.default_rng(3)).to_csv(directory / "demand.csv", index=False)
    simulate_column(np.random.default_rng(4)).to_csv(directory / "column.csv", index=False)
    simulate_tanks(np.random.default_rng(5)).to_csv(directory / "tanks.csv", index=False)
    for file_name, frame in zip(["historian", "lab"], simulate_plant_exports(np.random.default_rng(6)), strict=True):
        frame.to_csv(directory / f"{file_name}.csv", index=False)
