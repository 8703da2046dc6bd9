"""Reading a PyMC or Bambi model into plain graphs."""
