"""Reading a model for the forms whose statistics have known laws.

No outcome has a say in which forms apply.
"""

from pymc_universal._exact.laws.mixed import MixedLaws
from pymc_universal._exact.laws.normal import NormalLaws
from pymc_universal._exact.laws.rows import RowLaws


class Laws(NormalLaws, MixedLaws, RowLaws):
    """The ways in which the entries of one model can be tested exactly.

    Each method takes an entry's `value`, and returns None if its way does not apply.
    """
