"""A pipeline's accuracy against labels, and its agreement with the float model."""
