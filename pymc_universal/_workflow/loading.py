"""Reading a saved result."""

import os

from pymc_universal._core import storage
from pymc_universal._core.result import Result, from_record


def load(path: str | os.PathLike[str]) -> Result:
    """Read the result that `save` wrote. The file holds numbers and text only, and no code is run.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    Result
        A result of the kind that was saved. A sequential one can be passed as `resume`.

    Raises
    ------
    ValueError
        If the file is damaged or cut short, is not a saved result, or comes from a newer release.
    """
    return storage.read(path, from_record)
