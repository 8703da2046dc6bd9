"""The constants of the split test that bear on validity."""

#: Nats, and their share of the value, by which a bound may seem to be beaten.
ABSOLUTE_SLACK, RELATIVE_SLACK = 1e-5, 1e-10
