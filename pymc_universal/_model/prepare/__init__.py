"""Taking a model and a null through every stage, to the likelihoods that a method uses."""
