"""Time the kernel on one core: an epoch beside PyTorch and JAX, its fraction of sgemm's FLOP/s, and L-BFGS."""

import warnings

import numpy as np
from rivals import Jax, Torch, build_windows
from threadpoolctl import threadpool_info, threadpool_limits
from timing import compute_geometric_mean, measure_median_seconds, print_table, use_one_core

from psoreg.network.batches import FeatureColumns
from psoreg.network.initialization import init_small_weights
from psoreg.network.layout import Layout
from psoreg.network.objective import Objective
from psoreg.network.trainers import TRAINERS, TrainerOptions
from psoreg.network.training import train_network

# rows, window, inputs, hidden
SHAPES = [
    (500, 5, 5, 4),
    (500, 10, 30, 13),
    (900, 12, 9, 30),
    (3000, 5, 17, 7),
    (3000, 8, 5, 16),
    (3000, 20, 12, 22),
    (20_000, 5, 30, 4),
    (20_000, 10, 6, 10),
    (20_000, 8, 30, 30),
]


def simulate_data(row_count, window_length, input_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count + window_length - 1, input_count))
    y = np.tanh(x[:, 0] * np.roll(x[:, 1], window_length // 2)) + rng.normal(0, 0.1, len(x))
    columns = FeatureColumns(x, np.ones(len(x), bool), np.arange(1, len(x) + 1))
    return x, y, columns, np.split(np.arange(window_length - 1, len(x)), [int(0.8 * row_count)])


def benchmark_epoch(row_count, window_length, input_count, hidden_count, sgemm_flops):
    """A loss and gradient on 80 % of the rows, then a loss on the rest."""
    x, y, columns, row_splits = simulate_data(row_count, window_length, input_count)
    layout = Layout(window_length, input_count, hidden_count, 1, delays=(1,))
    weights = init_small_weights(layout, np.random.default_rng(0))
    objective, validation = (
        Objective(layout, columns, row_indices, y[row_indices, None]) for row_indices in row_splits
    )
    psoreg_seconds = measure_median_seconds(
        lambda: (objective.compute_gradient(weights), validation.compute_mse(weights))
    )
    data = [
        array for row_indices in row_splits for array in (build_windows(x, row_indices, window_length), y[row_indices])
    ]

    def measure_time_ratio(rival):
        np.testing.assert_allclose(
            rival.compute_gradient(hidden_count, weights)[1], objective.compute_gradient(weights)[1], atol=1e-4
        )
        return (
            measure_median_seconds(
                lambda: (
                    rival.compute_gradient(hidden_count, weights),
                    rival.compute_validation_mse(hidden_count, weights),
                )
            )
            / psoreg_seconds
        )

    # Only the products that the mathematics needs: no padding, no tanh, no context at the first step.
    operation_count = (
        2
        * hidden_count
        * len(row_splits[0])
        * (2 * window_length * input_count + 3 * (window_length - 1) * hidden_count + 3)
    )
    flops = operation_count / measure_median_seconds(lambda: objective.compute_gradient(weights))
    return {
        "rows": row_count,
        "window": window_length,
        "inputs": input_count,
        "hidden": hidden_count,
        "ms": 1000 * psoreg_seconds,
        "PyTorch": measure_time_ratio(Torch(*data)),
        "JAX": min(measure_time_ratio(Jax(*data, unroll=unroll)) for unroll in (True, False)),
        "of sgemm": flops / sgemm_flops,
    }


def benchmark_lbfgs(row_count, input_count, hidden_count, iteration_count=100):
    from sklearn.neural_network import MLPRegressor

    x, y, columns, _ = simulate_data(row_count, 1, input_count)
    layout = Layout(1, input_count, hidden_count, 1)
    rng = np.random.default_rng(0)

    def train_psoreg():
        objective = Objective(layout, columns, np.arange(row_count), y[:, None], decay=1e-4 / row_count)
        initial_weights = init_small_weights(layout, rng)
        steps = TRAINERS["lbfgs"](objective, initial_weights, TrainerOptions(0, iteration_count, rng))
        return train_network(steps, objective, objective, initial_weights, iteration_count, 0).last_checkpoint.epoch

    def train_sklearn():
        model = MLPRegressor(
            hidden_layer_sizes=(hidden_count,),
            activation="tanh",
            solver="lbfgs",
            max_iter=iteration_count,
            tol=0,
            random_state=0,
        )
        return model.fit(x.astype(np.float32), y.astype(np.float32)).n_iter_

    psoreg_seconds, sklearn_seconds = (measure_median_seconds(call) / call() for call in (train_psoreg, train_sklearn))
    return {
        "rows": row_count,
        "inputs": input_count,
        "hidden": hidden_count,
        "ms": 1000 * psoreg_seconds,
        "scikit-learn": sklearn_seconds / psoreg_seconds,
    }


def main():
    use_one_core()
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    matrix = np.ones((2048, 2048), np.float32)
    sgemm_flops = 2 * 2048**3 / measure_median_seconds(lambda: matrix @ matrix.copy())
    print(f"sgemm: {sgemm_flops / 1e9:.0f} GFLOP/s on {threadpool_info()[0].get('architecture')} kernels")
    table = print_table(
        "One epoch, and how many times as long the rivals take",
        [benchmark_epoch(*shape, sgemm_flops) for shape in SHAPES],
    )
    print(
        f"geometric mean: PyTorch {compute_geometric_mean(table['PyTorch']):.1f}, "
        f"JAX {compute_geometric_mean(table['JAX']):.1f}"
    )
    shapes = [(100, 7, 6), (1000, 8, 16), (5000, 20, 10), (20_000, 12, 40)]
    table = print_table("One L-BFGS iteration of a BP network", [benchmark_lbfgs(*shape) for shape in shapes])
    print(f"geometric mean: {compute_geometric_mean(table['scikit-learn']):.1f}")


if __name__ == "__main__":
    main()
