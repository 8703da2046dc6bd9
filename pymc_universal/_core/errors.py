"""The package's exceptions and warnings."""


class UnsupportedModelError(ValueError):
    """The model is outside what the guarantee covers."""


class NullFitError(RuntimeError):
    """The supremum of the null's likelihood could not be established."""


class SamplingWarning(UserWarning):
    """Posterior draws on D1 mixed poorly. The e-value is valid, but may have less power."""


class TooFewRows(ValueError):
    """The rows cannot be divided."""
