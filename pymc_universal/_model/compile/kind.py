"""What a kind of model is given, and what it must supply."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from pytensor.graph.basic import Variable

from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.compile.row_terms import RowTerms
from pymc_universal._model.graphs.functions import Backend
from pymc_universal._model.read.model_graph import ModelGraph


@dataclass(frozen=True)
class ModelTerms:
    """A model's log-density as graphs of any rows.

    Attributes
    ----------
    transform : ParameterTransform
        The model and its parameters.
    lifted : list of RowTerms
        Each observed variable's terms.
    columns : list of Variable
        The inputs that hold the bandwidths and the rows.
    backend : str
        What is to run the likelihood.
    """

    transform: ParameterTransform
    lifted: list[RowTerms]
    columns: list[Variable]
    backend: Backend


class Kind(ABC):
    """Compiles the likelihood of one kind of model. List a new one in `kinds.registry.KINDS`."""

    #: Whether it needs each Normal outcome's mean and scale, besides its log-density.
    needs_moments: ClassVar[bool] = False
    #: Why its likelihood cannot be smoothed, if it cannot.
    no_smoothing: ClassVar[str] = ""

    @abstractmethod
    def __init__(self, model: ModelTerms) -> None: ...

    @classmethod
    def of(cls, model: ModelTerms) -> "Kind":
        """Compile a model. A kind may hand one whose terms do not suit it to a more general one."""
        return cls(model)

    @staticmethod
    @abstractmethod
    def applies(model_graph: ModelGraph) -> bool:
        """Tell whether a model is of this kind."""

    @abstractmethod
    def bind(self, shared: dict[str, Any]) -> Likelihood:
        """Attach the current data. `shared` has the fields of every `Likelihood` but `starts`."""


class NotIntegrable(Exception):
    """The effects cannot be integrated out, for the reason given."""
