"""The records that entry points return."""
