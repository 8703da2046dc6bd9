"""The constants of the integrals and of the mixtures' search that bear on validity."""

import numpy as np

#: Nats between two levels at which the finer is better by orders of magnitude.
QUADRATURE_TOLERANCE = 1e-4
#: Nats that are allowed for the error of that finer level.
SETTLED_ERROR = QUADRATURE_TOLERANCE / 40
#: The values of a standard Normal effect that are scanned for other modes.
MODE_SCAN = np.linspace(-6, 6, 401)
#: For several effects, how far along each from 0 the climbs to other modes start.
MODE_STARTS = 1.5

#: Nats, far more than rounding can leave.
CLOSED_FORM_ERROR = 1e-7

#: Nats, and nats a row, by which a fit must lead for no rearrangement to be tried.
CLEAR_LEAD, CLEAR_LEAD_PER_ROW = 15, 0.05
#: The idle starts that are then enough.
CLEAR_PATIENCE = 2
