"""An ensemble of small neural networks on splines, trained as stacked matrices.

Call overhead dominates each gradient step, so training four networks takes about as long as
training one network.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.estimators.base import LogOddsClassifier, make_path_model
from mcdm_bc.estimators.dataset import ModelInput
from mcdm_bc.estimators.onnx_graph import Tensor
from mcdm_bc.estimators.rank_gauss import RankGaussTransformer
from mcdm_bc.stored_types import stored_as

_SPLINE_COUNT, _SPLINE_SCALE = 4, 0.5
_MAX_EPOCH_ROWS = 50_000
_FULL_REGULARIZATION_ROWS = 500  # above this, noise and weight decay scale as 1/√rows
_NOISE_ROWS = 1_024  # noise is sampled once, and each batch uses a slice at a random offset


@stored_as(
    "networks",
    "epochs",
    "n_networks",
    "width",
    "learning_rate",
    "weight_decay",
    "noise",
    "random_state",
    "classes_",
    "layers_",
    warp_="rank_gauss_",
    centre_="input_mean_",
)
class MLPEnsembleClassifier(LogOddsClassifier):
    """MLPs with two hidden ReLU layers, trained by AdamW with input noise and weight averaging."""

    path_parameter = "epochs"

    def __init__(
        self,
        epochs: float = 20,
        n_networks: int = 4,
        width: int = 32,
        learning_rate: float = 0.015,
        weight_decay: float = 0.5,
        noise: float = 0.2,
        random_state: int | None = None,
    ) -> None:
        self.epochs = epochs
        self.n_networks = n_networks
        self.width = width
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.noise = noise
        self.random_state = random_state

    def _iter_fits(self, train: ModelInput, values: Sequence[float]) -> Iterator[None]:
        if min(*values, self.n_networks, self.width, self.learning_rate) <= 0:
            raise ValueError("epochs, n_networks, width and learning_rate must be above 0")
        X, y, weights = train.X, train.y, train.weights
        self.rank_gauss_ = RankGaussTransformer(
            train.before_resampling.X, train.before_resampling.y
        )
        inputs = self.rank_gauss_.transform_with_splines(X, _SPLINE_COUNT, _SPLINE_SCALE)
        self.input_mean_ = inputs.mean(axis=0)
        batch_size = min(round(3.3 * math.sqrt(len(y))), 256)
        training_steps = self._iter_training_steps(
            (inputs - self.input_mean_).astype(np.float32), y, weights, batch_size
        )
        step_count = 0
        for epochs in values:
            while step_count < epochs * min(len(y), _MAX_EPOCH_ROWS) / batch_size:
                averaged_parameters, step_count = next(training_steps), step_count + 1
            self.layers_ = [layer_array.copy() for layer_array in averaged_parameters.arrays]
            yield

    def _compute_log_odds(self, X: Floats) -> Floats:
        inputs = (
            self.rank_gauss_.transform_with_splines(X, _SPLINE_COUNT, _SPLINE_SCALE)
            - self.input_mean_
        )
        layers = [layer_array.astype(np.float64) for layer_array in self.layers_]
        return np.asarray(run_forward_pass(layers, inputs)[-1].mean(axis=0))

    def to_onnx(self, X: Tensor) -> Tensor:
        X = self.rank_gauss_.to_onnx(X, _SPLINE_COUNT, _SPLINE_SCALE) - self.input_mean_
        for layer_index in range(2):
            X = Tensor("Relu", X @ self.layers_[layer_index] + self.layers_[layer_index + 3])
        return (X @ self.layers_[2] + self.layers_[5]).sum(axis=0, keepdims=False) / self.n_networks

    def _iter_training_steps(
        self, X: Any, y: Ints, sample_weights: Floats | None, batch_size: int
    ) -> Iterator[LayerParameters]:
        """Train on `X` and `y` indefinitely, and yield the running parameter average.

        The average is yielded after each step, in which each network takes `batch_size` random
        rows. `sample_weights` is None for equal weights.
        """
        rng, class_totals = np.random.default_rng(self.random_state), np.bincount(y, sample_weights)
        targets = np.eye(len(class_totals), dtype=np.float32)[y]
        prior_log_odds = np.log(class_totals / class_totals[0])
        if len(class_totals) == 2:
            targets, prior_log_odds = targets[:, 1:], prior_log_odds[1:]
        network_dimensions = self.n_networks, X.shape[1], self.width, targets.shape[1]
        parameters = LayerParameters(*network_dimensions)
        gradient = LayerParameters(*network_dimensions)
        averaged_parameters = LayerParameters(*network_dimensions)
        parameters.initialize_weights(rng, math.sqrt(X.var(axis=0).sum()) or 1.0, prior_log_odds)
        regularization_scale = math.sqrt(min(1, _FULL_REGULARIZATION_ROWS / len(y)))
        rows_per_step = self.n_networks * batch_size
        noise = rng.standard_normal((_NOISE_ROWS + rows_per_step, X.shape[1]), dtype=np.float32)
        noise *= self.noise * regularization_scale
        first_moment, second_moment = np.zeros_like(parameters.flat), np.zeros_like(parameters.flat)

        for step in itertools.count(1):
            row_indices = rng.integers(len(y), size=(self.n_networks, batch_size))
            inputs = X.take(row_indices, axis=0)
            inputs += noise[rng.integers(_NOISE_ROWS) :][:rows_per_step].reshape(inputs.shape)
            row_weights = (
                None
                if sample_weights is None
                else sample_weights[row_indices, None].astype(np.float32)
            )
            run_backward_pass(
                parameters.arrays,
                inputs,
                targets.take(row_indices, axis=0),
                row_weights,
                gradient.arrays,
            )
            first_moment += 0.1 * (gradient.flat - first_moment)
            second_moment += 0.02 * (gradient.flat**2 - second_moment)
            gradient_rms = np.sqrt(second_moment / (1 - 0.98**step)) + 0.01
            parameters.flat -= self.learning_rate / (1 - 0.9**step) * first_moment / gradient_rms
            parameters.matrices *= 1 - self.learning_rate * self.weight_decay * regularization_scale
            averaged_parameters.flat += max(min(0.05, 10 / step), 1 / step) * (
                parameters.flat - averaged_parameters.flat
            )
            yield averaged_parameters


class LayerParameters:
    """The three weight matrices and three biases of all networks, as views of the array `flat`."""

    def __init__(self, n_networks: int, n_inputs: int, hidden_size: int, n_outputs: int) -> None:
        matrix_shapes = [
            (n_inputs, hidden_size),
            (hidden_size, hidden_size),
            (hidden_size, n_outputs),
        ]
        shapes = [
            (n_networks, *shape)
            for shape in (*matrix_shapes, (1, hidden_size), (1, hidden_size), (1, n_outputs))
        ]
        end_offsets = np.cumsum([math.prod(shape) for shape in shapes])
        self.flat = np.zeros(end_offsets[-1], dtype=np.float32)
        self.matrices = self.flat[: end_offsets[2]]
        self.arrays = list(
            map(np.reshape, np.split(self.flat, end_offsets[:-1]), shapes, strict=True)
        )

    def initialize_weights(
        self, rng: np.random.Generator, input_norm: float, log_odds: Floats
    ) -> None:
        sqrt_width = math.sqrt(self.arrays[1].shape[1])
        stds = (0.5 / input_norm, 1 / sqrt_width, 0.3 / sqrt_width, 0.3)
        for layer_array, std in zip(self.arrays, stds, strict=False):
            layer_array[:] = rng.normal(0, std, layer_array.shape)
        self.arrays[-1][:] = log_odds


def run_forward_pass(layers: Sequence[Any], X: Any) -> tuple[Any, Any, Any]:
    """Return the activations of both hidden layers and the output log-odds for `X`.

    `layers` contains the three weight matrices, followed by the three biases.
    """
    first_hidden = np.maximum(X @ layers[0] + layers[3], 0)
    second_hidden = np.maximum(first_hidden @ layers[1] + layers[4], 0)
    return first_hidden, second_hidden, second_hidden @ layers[2] + layers[5]


def run_backward_pass(
    layers: Sequence[Any], X: Any, targets: Any, sample_weights: Any, gradient_arrays: Sequence[Any]
) -> None:
    """Write the gradient of each network's summed log loss to `gradient_arrays`.

    The loss compares the output of `layers` for `X` with the class indicators `targets`.
    `sample_weights` is None for equal weights.
    """
    first_hidden, second_hidden, log_odds = run_forward_pass(layers, X)
    odds = np.exp(log_odds.clip(-30, 30))
    normalizer = 1 + odds if odds.shape[-1] == 1 else odds.sum(axis=-1, keepdims=True)
    layer_gradient = odds / normalizer - targets
    if sample_weights is not None:
        layer_gradient *= sample_weights
    ones = np.ones((1, X.shape[1]), dtype=X.dtype)  # a matrix product is faster than `sum`
    for layer_index, inputs in ((2, second_hidden), (1, first_hidden), (0, X)):
        np.matmul(inputs.mT, layer_gradient, out=gradient_arrays[layer_index])
        np.matmul(ones, layer_gradient, out=gradient_arrays[layer_index + 3])
        if layer_index:
            layer_gradient = (layer_gradient @ layers[layer_index].mT) * (inputs > 0)


MLP_ENSEMBLE = make_path_model(
    MLPEnsembleClassifier,
    "Four small neural networks on splines, averaged",
    {"epochs": [5, 10, 20, 40]},
    ignores_scale=True,
    complexity=200,
)
