"""What each kind of runtime needs from a QDQ graph before it will run it in integers."""

from dataclasses import dataclass

from boardfit.spec.recipes import Recipe

MOVERS = frozenset(
    {"MaxPool", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Split", "DepthToSpace"}
)
"""Operators that only pick or move values, so that their output can keep their input's scale."""

_ARITHMETIC = frozenset(
    {"Add", "Mul", "Concat", "Relu", "Clip", "LeakyRelu", "Sigmoid", "AveragePool", "GlobalAveragePool", "Resize"}
)
_PRODUCTS = frozenset({"Conv", "Gemm", "MatMul"})


@dataclass(frozen=True)
class Target:
    layers: frozenset[str]
    """The operators with weights that it runs in INT8."""
    between: frozenset[str] = frozenset()
    """The operators that it runs in INT8 when their inputs and outputs are all quantized."""
    fuses: bool = False
    """It compiles a layer and what follows into one kernel, and a quantizer between them would split that kernel."""
    sums_to_floats: bool = True
    """A matrix product can give floats straight from its 32-bit sums, which spares the logits a rounding."""
    onnxruntime_cpu: bool = False
    widens_depthwise: bool = False
    folds_stem: bool = False


def target_of(recipe: Recipe) -> Target:
    if recipe.target.startswith(("tensorrt", "openvino")):
        return Target(_PRODUCTS | {"ConvTranspose"}, fuses=True)
    if recipe.target.startswith("rknn"):
        # The toolkit runs a product in FP16 unless its output is quantized too.
        between = MOVERS | _ARITHMETIC | {"HardSwish", "HardSigmoid"}
        return Target(_PRODUCTS | {"ConvTranspose"}, between, sums_to_floats=False)
    x86 = recipe.target.startswith("x86")
    # Folding trades more multiplications for fewer taps. That has been measured to pay with VNNI alone.
    vnni = x86 and recipe.weight_bits == 8
    return Target(_PRODUCTS, MOVERS | _ARITHMETIC, onnxruntime_cpu=True, widens_depthwise=x86, folds_stem=vnni)
