"""The kinds of model, a module each."""
