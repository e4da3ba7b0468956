"""Training objectives: modules that draw their own batch and return its loss."""
