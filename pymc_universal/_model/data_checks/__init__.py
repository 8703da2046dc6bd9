"""What a graph does not show, and must be checked on the user's data in each call."""
