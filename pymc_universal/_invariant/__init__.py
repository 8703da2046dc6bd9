"""The test of a Gaussian linear null that pays nothing for its parameters."""
