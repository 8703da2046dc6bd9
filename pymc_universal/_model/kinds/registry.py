"""The kinds of model. The first that applies is used."""

from pymc_universal._model.compile.kind import Kind
from pymc_universal._model.kinds.conjugate_effects import ConjugateEffects
from pymc_universal._model.kinds.gaussian.normal_outcomes import GaussianEffects
from pymc_universal._model.kinds.gaussian.other_outcomes import OtherOutcomes
from pymc_universal._model.kinds.independent_rows import IndependentRows
from pymc_universal._model.kinds.joint_draw import JointDraw
from pymc_universal._model.kinds.quadrature_effects import QuadratureEffects
from pymc_universal._model.kinds.regression_effects import RegressionEffects
from pymc_universal._model.kinds.saturated import Saturated
from pymc_universal._model.read.model_graph import ModelGraph

KINDS: tuple[type[Kind], ...] = (
    Saturated,
    OtherOutcomes,
    GaussianEffects,
    ConjugateEffects,
    RegressionEffects,
    QuadratureEffects,
    JointDraw,
    IndependentRows,
)


def kind_of(model_graph: ModelGraph) -> type[Kind]:
    """Return the kind that compiles a model."""
    return next(kind for kind in KINDS if kind.applies(model_graph))
