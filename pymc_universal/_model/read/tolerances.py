"""Where a repaired density changes formula. A wrong density on either side is false evidence."""

import numpy as np

#: Above this shape, two terms of Stirling's series err by under 3e-12. Lower, the series loses
#: digits. Higher, the difference of two log-gamma values does.
LARGE_SHAPE = np.float64(1e3)
#: In standard deviations. A truncated Normal's mass is expanded as a series if its range is
#: narrower than this, which errs by under 1e-11. Lower, a difference of CDFs loses its digits.
NARROW_RANGE = np.float64(1e-2)
#: In standard deviations. Beyond this, Mills' ratio errs by under 1e-11. Higher, `erfc` underflows.
FAR_TAIL = np.float64(30)
