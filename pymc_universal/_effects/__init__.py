"""Average effects of a covariate on the mean outcome."""
