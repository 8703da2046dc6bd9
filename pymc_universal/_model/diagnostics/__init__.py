"""The covariates along which a fitted model is checked, found in its graph and named."""
