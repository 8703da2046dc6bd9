"""A meta-analysis of counts: two arms in each study, with a baseline and an effect of its own."""
