"""What the package knows of PyTensor and PyMC: classes, private names and version differences.

Operations and distributions are recognised by their class. Anything else, a subclass or a namesake
included, is unknown. No proof goes through an unknown operation, and an unknown distribution is
checked numerically before it is used. Where a distribution keeps its inputs is in `dists`.
"""

import copy
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logccdf, _logcdf, _logprob
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.subtensor import indices_from_subtensor

#: PyMC's dispatchers, which take an operation, a value and the operation's inputs.
logprob = _logprob
logcdf = _logcdf
logccdf = _logccdf

#: PyTensor's, which applies an operation to inputs that have more axes.
vectorize = _vectorize_node

UNKNOWN = "Unknown"


class Differentiable(Op):
    """An operation with a `pullback`, which PyTensor 2 calls `L_op`."""

    if not hasattr(Op, "pullback"):

        def L_op(self, inputs: Sequence, outputs: Sequence, weights: Sequence) -> list[Variable]:
            """Return the gradient along each input."""
            return self.pullback(inputs, outputs, weights)


#: The classes of each module. Some exist in only one version of PyTensor or PyMC.
OPERATIONS = {
    "pymc.data": "MinibatchOp",
    "pymc_universal._model.graphs.operations": "ForwardFilter LinearFilter",
    "pymc.variational.minibatch_rv": "MinibatchRandomVariable",
    "pytensor.assumptions.specify": "SpecifyAssumptions",
    "pytensor.compile.ops": "DeepCopyOp ViewOp",
    "pytensor.conditional.op": "IfElse",
    "pytensor.gradient": "DisconnectedGrad",
    "pytensor.ifelse": "IfElse",
    "pytensor.raise_op": "Assert CheckAndRaise",
    "pytensor.scalar.basic": """
        AND Abs Add ArcTan Cast Ceil Clip Cos EQ Exp Expm1 Floor GE GT Identity IntDiv Invert LE LT
        Log Log1p Maximum Minimum Mod Mul NEQ Neg OR Pow Reciprocal RoundHalfAwayFromZero
        RoundHalfToEven Second Sign Sin Sqr Sqrt Sub Switch Tan Tanh TrueDiv Trunc""",
    "pytensor.scalar.math": "Erf Erfc GammaLn Log1mexp Sigmoid Softplus TriGamma",
    "pytensor.scan.op": "Scan",
    "pytensor.sparse.math": "Dot StructuredDot",
    "pytensor.tensor.basic": """
        ARange Alloc AllocDiag AllocEmpty ExtractDiag Join MakeVector ScalarFromTensor Split
        TensorFromScalar""",
    "pytensor.tensor.elemwise": "DimShuffle",
    "pytensor.tensor.extra_ops": "CumOp",
    "pytensor.tensor.linalg.decomposition.cholesky": "Cholesky",
    "pytensor.tensor.linalg.solvers.triangular": "SolveTriangular",
    "pytensor.tensor.math": "All Any Argmax Dot Max Min Prod Sum",
    "pytensor.tensor.reshape": "JoinDims SplitDims",
    "pytensor.tensor.shape": "Reshape Shape_i SpecifyShape",
    "pytensor.tensor.slinalg": "Cholesky SolveTriangular",
    "pytensor.tensor.sort": "ArgSortOp SortOp",
    "pytensor.tensor.special": "LogAddExp LogSoftmax LogSumExp Softmax XLog1PY XLogY",
    "pytensor.tensor.subtensor": """
        AdvancedIncSubtensor AdvancedIncSubtensor1 AdvancedSubtensor AdvancedSubtensor1
        IncSubtensor Subtensor""",
    "pytensor.tensor.type_other": "MakeSlice",
    "pytensor.xtensor.basic": "TensorFromXTensor XTensorFromTensor",
    "pytensor.xtensor.shape": "Transpose",
}

#: The distributions that the tests show to have mass 1, once `repairs` has mended them. The mass of
#: these is never checked, so a wrong entry is false evidence.
NORMALISED = {
    "pytensor.tensor.random.basic": """
        BernoulliRV BetaBinomialRV BetaRV BinomialRV CategoricalRV CauchyRV DirichletRV
        ExponentialRV GammaRV GeometricRV GumbelRV HalfNormalRV HyperGeometricRV InvGammaRV
        LaplaceRV LogNormalRV LogisticRV MultinomialRV MvNormalRV NegBinomialRV NormalRV ParetoRV
        PoissonRV StudentTRV TriangularRV UniformRV VonMisesRV""",
    "pymc.distributions.censored": "CensoredRV",
    "pymc.distributions.continuous": """
        AsymmetricLaplaceRV ExGaussianRV HalfCauchyRV HalfStudentTRV InterpolatedRV KumaraswamyRV
        MoyalRV RiceRV SkewNormalRV SkewStudentTRV TruncatedNormalRV WaldRV WeibullBetaRV""",
    "pymc.distributions.discrete": "DiscreteUniformRV DiscreteWeibullRV",
    "pymc.distributions.distribution": "DiracDeltaRV",
    "pymc.distributions.mixture": "MixtureRV _HurdleRV",
    "pymc.distributions.multivariate": """
        CARRV DirichletMultinomialRV KroneckerNormalRV MatrixNormalRV MvStudentTRV
        PrecisionMvNormalRV StickBreakingWeightsRV WishartRV ZeroSumNormalRV""",
    "pymc.distributions.timeseries": "AutoRegressiveRV EulerMaruyamaRV GARCH11RV RandomWalkRV",
    "pymc_extras.distributions.timeseries": "DiscreteMarkovChainRV",
    "pymc_extras.statespace.filters.distributions": "KalmanFilterRV StationaryVARRV",
    "pymc.distributions.truncated": "TruncatedRV",
}
#: Distributions that are recognised, but never trusted to be normalised.
UNCHECKED = {
    "pymc.distributions.distribution": "PartialObservedRV",
    "pymc.distributions.multivariate": "ICARRV LKJCorrRV _LKJCholeskyCovRV",
}

#: Operations that only move, repeat or pick out the entries of their first input.
REARRANGING = frozenset({
    "AdvancedSubtensor", "AdvancedSubtensor1", "Alloc", "Assert", "CheckAndRaise", "DeepCopyOp",
    "DimShuffle", "ExtractDiag", "Identity", "JoinDims", "Reshape", "SpecifyShape", "SplitDims",
    "Subtensor", "ViewOp",
})  # fmt: skip
#: Operations that give an array named dims, or take them away.
NAMING = frozenset({"TensorFromXTensor", "XTensorFromTensor"})
#: Operations that are linear in their first input, and those that are linear in all together.
LINEAR = REARRANGING | {"Cast", "CumSum", "Neg", "Sum"}
COMBINING = frozenset({"Add", "Join", "MakeVector", "Sub"})
#: Operations that put their second input into part of their first.
INSERTING = frozenset({"AdvancedIncSubtensor", "AdvancedIncSubtensor1", "IncSubtensor"})


def _is_listed(kind: type, table: dict[str, str]) -> bool:
    names = table.get(kind.__module__, "").split()
    return kind.__name__ in names and getattr(sys.modules[kind.__module__], kind.__name__) is kind


@functools.lru_cache(maxsize=1024)
def _class_name(kind: type) -> str:
    if not _is_listed(kind, OPERATIONS):
        return UNKNOWN
    if kind.__name__ == "SpecifyAssumptions":  # It only labels its input, as triangular say.
        return "ViewOp"
    return "SparseDot" if kind.__module__ == "pytensor.sparse.math" else kind.__name__


def name(op: Any) -> str:
    """Name an operation, looking through `Elemwise` and `Blockwise`."""
    if type(op) is Elemwise:
        op = op.scalar_op
    elif type(op) is Blockwise:
        op = op.core_op
    kind: type = type(op)
    found = _class_name(kind)
    if found == "CumOp":
        return "CumSum" if op.mode == "add" else "CumProd"
    return found


def label(op: Any) -> str:
    """Return what to call a distribution in a message. Nothing may be concluded from it."""
    text = type(op).__name__.removesuffix("RV").lstrip("_")
    return "CustomDist" if text.startswith("Custom") else text


def is_normalised(op: Any) -> bool:
    """Tell whether a distribution has mass 1, provided that those it is made of do."""
    return _is_listed(type(op), NORMALISED)


def dist_name(op: Any) -> str:
    """Name a distribution: "Normal", "Mixture", "Censored" and so on."""
    return label(op) if is_normalised(op) or _is_listed(type(op), UNCHECKED) else UNKNOWN


def recast(op: Any, subclass: type) -> Any:
    """Copy an operation into a subclass of its own, whatever its constructor takes."""
    op = copy.copy(op)
    op.__class__ = subclass
    return op


def is_bart(op: Any) -> bool:
    """Recognise pymc-bart's distribution, of which each model has a subclass of its own."""
    return any(kind.__name__ == "BARTRV" for kind in type(op).__mro__)


def default_transform(dist: Variable) -> Any:
    """Return the transform that PyMC gives a distribution, or None."""
    return _default_transform(dist.owner.op, dist)


def numba_function(function: Any) -> Callable:
    """Return Numba's own function. PyTensor's wrapper costs more than a small likelihood does."""
    return function.vm.jit_fn


def builds_inner_graph(op: Any) -> bool:
    """Tell whether an operation makes its inner graph anew for the inputs that it is called on."""
    return hasattr(op, "build_inner_graph")


def static_axis(op: Any) -> Any:
    """Return the axis that an operation holds, or None. PyTensor 2 makes some axes inputs."""
    return getattr(op, "axis", None)


def joined(node: Apply) -> tuple[int, list[Variable]]:
    """Return the axis and the parts of a `Join`."""
    axis = static_axis(node.op)
    return (int(node.inputs[0].data), node.inputs[1:]) if axis is None else (axis, node.inputs)


def indices(op: Any, inputs: Sequence[Any]) -> list:
    """Return a node's indices as Python would write them. PyTensor 2 keeps slices as variables."""

    def plain(index: Any) -> Any:
        if isinstance(index, Constant) and not hasattr(index.type, "dtype"):
            return index.data
        if isinstance(index, Variable) and index.owner and name(index.owner.op) == "MakeSlice":
            return slice(*map(plain, index.owner.inputs))
        return index

    given = indices_from_subtensor(inputs, op.idx_list) if hasattr(op, "idx_list") else inputs
    return [plain(index) for index in given]
