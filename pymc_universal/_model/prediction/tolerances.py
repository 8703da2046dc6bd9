"""The constants that bear on the validity of carrying a model to new rows."""

import numpy as np

#: The linear predictors at which a link is checked, and beyond which it may not be computable. If
#: fewer, a link that turns back could be taken for a monotone one, and a band's ends would not map.
LINK_GRID = np.linspace(-15, 15, 61)
#: The relative change in a link, between values of the parameters, that is rounding error. If
#: larger, a link with a parameter of its own could be taken as known.
SAME_LINK = 1e-6
#: The same for a row that is passed again as a new one. If larger, a covariate that new data cannot
#: set could go unnoticed, and a new row would be given an old one's.
SAME_ROW = 1e-9
#: The relative difference up to which rows have the same ratio of two means. With more, one row's
#: ratio would stand for an average that it is not.
SAME_RATIO = 1e-10
