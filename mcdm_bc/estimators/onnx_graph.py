"""Symbolic tensors with NumPy's operators, from which the `to_onnx` methods build an ONNX graph.

Only `build_graph` imports onnx. Arithmetic is in float64, as in `predict`.
"""

from collections.abc import Callable, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import NDArray

OPSETS = {"": 20, "ai.onnx.ml": 3}
FLOAT, INT64, STRING, DOUBLE = 1, 7, 8, 11  # values of `onnx.TensorProto.DataType`
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")


class ConversionError(Exception):
    """Raised for a component, described by `args[0]`, that has no ONNX converter."""


def _make_operator_method(operator: str) -> Callable[..., Tensor]:
    return lambda *operands: Tensor(operator, *operands)


class Tensor:
    """The output of the ONNX `operator` with `attributes` on `inputs`: tensors or constants.

    The operator "Input" is the graph input `name`, and "Subgraph" inlines the output of `graph`.
    """

    def __init__(self, operator: str, *inputs: Any, **attributes: Any) -> None:
        self.operator, self.attributes = operator, attributes
        self.inputs = [
            value if isinstance(value, Tensor) else make_constant(value) for value in inputs
        ]
        # The masks from `reject_rows` on all inputs. Not every operator propagates NaN.
        masks = (mask for tensor in self.inputs for mask in tensor.invalid_masks)
        self.invalid_masks: list[Tensor] = list(dict.fromkeys(masks))

    __array_ufunc__ = None  # so that `array < tensor` calls the tensor's method
    __add__, __sub__, __mul__, __truediv__ = map(
        _make_operator_method, ["Add", "Sub", "Mul", "Div"]
    )
    __lt__, __gt__, __ge__ = map(_make_operator_method, ["Less", "Greater", "GreaterOrEqual"])
    __matmul__, __abs__, __neg__ = map(_make_operator_method, ["MatMul", "Abs", "Neg"])
    __and__, __or__, __invert__ = map(_make_operator_method, ["And", "Or", "Not"])
    equals, is_nan, exp, log = map(_make_operator_method, ["Equal", "IsNaN", "Exp", "Log"])

    def reject_rows(self, mask: Tensor) -> Tensor:
        """Return an identity tensor that marks the rows in `mask` as invalid."""
        tensor = Tensor("Identity", self)
        tensor.invalid_masks.append(mask)
        return tensor

    def cast(self, data_type: int = DOUBLE) -> Tensor:
        return Tensor("Cast", self, to=data_type)

    def take_columns(self, indices: Any) -> Tensor:
        return Tensor("Gather", self, np.asarray(indices, dtype=np.int64), axis=1)

    def sum(self, axis: int = 1, keepdims: bool = True) -> Tensor:
        return Tensor("ReduceSum", self, [axis], keepdims=int(keepdims))

    def any(self) -> Tensor:
        return self.cast().sum() > 0

    def argmax(self) -> Tensor:
        return Tensor("ArgMax", self, axis=1)

    def softmax(self) -> Tensor:
        return Tensor("Softmax", self, axis=1)

    def replace(self, mask: Tensor, value: Any) -> Tensor:
        return Tensor("Where", mask, value, self)

    def clip(self, lower: Any, upper: Any) -> Tensor:
        return Tensor("Min", Tensor("Max", self, lower), upper)


def make_constant(value: Any) -> Tensor:
    """Return `value` as a tensor. Python numbers and arrays of floats become float64."""
    array = np.asarray(value)
    if isinstance(value, int) or (array.ndim and array.dtype.kind == "f"):
        array = array.astype(np.float64)
    return Tensor("Constant", value=array)


def stack_columns(tensors: Sequence[Tensor]) -> Tensor:
    return Tensor("Concat", *tensors, axis=1)


def gather_values(lookup_table: Any, indices: Tensor) -> Tensor:
    """Return a `Tensor` for `lookup_table[indices]`, using the ONNX operator Gather."""
    return Tensor("Gather", lookup_table, indices)


def compute_squared_distances(X: Tensor, centers: NDArray[np.floating]) -> Tensor:
    centers = centers.astype(np.float64)
    return abs(X @ (-2 * centers.T) + (X * X).sum() + (centers**2).sum(axis=1))


def build_graph(
    outputs: Mapping[str, Tensor], input_infos: list[Any], output_infos: list[Any]
) -> Any:
    """Return the `GraphProto` that computes `outputs`, with `input_infos` and `output_infos`."""
    from onnx import compose, helper, numpy_helper

    dependencies, pending_tensors = dict[Tensor, list[Tensor]](), list(outputs.values())
    while pending_tensors:
        if (tensor := pending_tensors.pop()) not in dependencies:
            dependencies[tensor] = tensor.inputs
            pending_tensors += tensor.inputs
    internal_prefix = "~"  # of the internal names, which must differ from the columns' names
    while any(input_info.name.startswith(internal_prefix) for input_info in input_infos):
        internal_prefix += "~"
    names_by_tensor, nodes, constants = (
        {tensor: tensor_name for tensor_name, tensor in outputs.items()},
        [],
        [],
    )
    for tensor_index, tensor in enumerate(TopologicalSorter(dependencies).static_order()):
        operator, attributes = tensor.operator, tensor.attributes
        tensor_name = names_by_tensor.setdefault(
            tensor, attributes.get("name", f"{internal_prefix}{tensor_index}")
        )
        input_names = [names_by_tensor[input_tensor] for input_tensor in tensor.inputs]
        if operator == "Constant":
            constants.append(numpy_helper.from_array(attributes["value"], tensor_name))
        elif operator == "Subgraph":
            subgraph = compose.add_prefix_graph(attributes["graph"], f"{tensor_name}/")
            nodes += [helper.make_node("Identity", input_names, [subgraph.input[0].name])]
            nodes += subgraph.node
            used_names = {tensor_name for node in subgraph.node for tensor_name in node.input}
            constants += [array for array in subgraph.initializer if array.name in used_names]
            names_by_tensor[tensor] = subgraph.output[0].name
        elif operator != "Input":
            output_names = (
                [tensor_name, f"{tensor_name}/indices"] if operator == "TopK" else [tensor_name]
            )
            domain = "ai.onnx.ml" if operator in _ML_OPERATORS else ""
            nodes += [
                helper.make_node(operator, input_names, output_names, domain=domain, **attributes)
            ]
    return helper.make_graph(nodes, "mcdm-bc", input_infos, output_infos, constants)
