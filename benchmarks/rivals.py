"""An Elman network's loss and gradient in PyTorch and in jitted JAX, written as a competent user would."""

import numpy as np


def build_windows(x: np.ndarray, row_indices: np.ndarray, window_length: int) -> np.ndarray:
    """Return the windows as contiguous float32 [step, sample, input]."""
    return np.ascontiguousarray(x[row_indices + np.arange(1 - window_length, 1)[:, None]], np.float32)


class Torch:
    """`nn.RNN` with a linear head. `weights` is psoreg's flat vector."""

    name = "PyTorch"

    def __init__(self, train_windows, labels, validation_windows, validation_labels):
        import torch

        torch.set_num_threads(1)
        self.torch = torch
        self.data = [
            torch.tensor(array, dtype=torch.float32)
            for array in (train_windows, labels, validation_windows, validation_labels)
        ]
        self.networks = {}

    def _compute_loss(self, hidden_count, weights, x, y):
        torch = self.torch
        input_count = x.shape[2]
        if hidden_count not in self.networks:
            self.networks[hidden_count] = torch.nn.RNN(input_count, hidden_count, bias=True)
            self.networks[hidden_count].bias_hh_l0.data.zero_()
            self.networks[hidden_count].bias_hh_l0.requires_grad_(False)
        hidden_weights = weights[: -hidden_count - 1].view(-1, hidden_count)
        parameters = {
            "weight_ih_l0": hidden_weights[:input_count].T,
            "weight_hh_l0": hidden_weights[input_count:-1].T,
            "bias_ih_l0": hidden_weights[-1],
        }
        _, state = torch.func.functional_call(self.networks[hidden_count], parameters, (x,))
        return torch.nn.functional.mse_loss(state[0] @ weights[-hidden_count - 1 : -1] + weights[-1], y)

    def compute_gradient(self, hidden_count, weights):
        weights = self.torch.from_numpy(weights).requires_grad_()
        loss = self._compute_loss(hidden_count, weights, *self.data[:2])
        loss.backward()
        return loss.item(), weights.grad.numpy()

    def compute_validation_mse(self, hidden_count, weights):
        with self.torch.no_grad():
            return self._compute_loss(hidden_count, self.torch.from_numpy(weights), *self.data[2:]).item()


class Jax:
    """A jitted scan, compiled once for each hidden size. `unroll` unrolls the loop over the window's steps."""

    name = "JAX"

    def __init__(self, train_windows, labels, validation_windows, validation_labels, unroll=True):
        import jax
        import jax.numpy as jnp

        def compute_loss(weights, hidden_count, x, y):
            hidden_weights = weights[: -hidden_count - 1].reshape(-1, hidden_count)
            input_count = x.shape[2]

            def apply_step(state, row):
                return jnp.tanh(
                    row @ hidden_weights[:input_count] + state @ hidden_weights[input_count:-1] + hidden_weights[-1]
                ), None

            state, _ = jax.lax.scan(
                apply_step, jnp.tanh(x[0] @ hidden_weights[:input_count] + hidden_weights[-1]), x[1:], unroll=unroll
            )
            return jnp.mean((state @ weights[-hidden_count - 1 : -1] + weights[-1] - y) ** 2)

        self.data = [
            jnp.asarray(array, jnp.float32) for array in (train_windows, labels, validation_windows, validation_labels)
        ]
        self._compute_loss = jax.jit(compute_loss, static_argnums=1)
        self._compute_gradient = jax.jit(jax.value_and_grad(compute_loss), static_argnums=1)

    def compute_gradient(self, hidden_count, weights):
        loss, gradient = self._compute_gradient(weights, hidden_count, *self.data[:2])
        return float(loss), np.asarray(gradient)

    def compute_validation_mse(self, hidden_count, weights):
        return float(self._compute_loss(weights, hidden_count, *self.data[2:]))
