"""What a model check reads from a model: its predictions and its covariates."""
