"""Recognising counts with a canonical link: a chance's logit, or a rate's log."""

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model.graphs import compat, graph

#: For each law, the inverse of its canonical link.
LINKS = {"Bernoulli": "Sigmoid", "Binomial": "Sigmoid", "Poisson": "Exp"}


def predictor(mean: Variable, link: str, moving: set[Variable]) -> Variable | None:
    """Return the logit of a chance or the log of a rate, if the link is its last real step."""
    name, inputs = graph.op_name(mean), mean.owner.inputs if mean.owner else []
    if name == link and mean in moving:
        return inputs[0]
    varying = [each for each in inputs if each in moving]
    if len(varying) != 1 or (inner := predictor(varying[0], link, moving)) is None:
        return None
    others = [each for each in inputs if each not in moving]
    if name in compat.REARRANGING and varying[0] is inputs[0]:
        return graph.rebuild(mean.owner, [inner, *others])[0]
    if name == "Cast" and "float" in mean.dtype:
        return inner
    if name == "Add" and all(graph.is_constant(each, 0) for each in others):
        return pt.add(inner, *others)  # This is how a mean is given its outcome's shape.
    if name == "Mul" and link == "Exp":
        return pt.add(inner, *(pt.log(each.astype("float64")) for each in others))
    return None
