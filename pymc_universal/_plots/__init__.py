"""A picture of each result. Importing this registers them with `Result.plot`."""

from pymc_universal._plots import checks, evidence, planning, sets

__all__ = ["checks", "evidence", "planning", "sets"]
