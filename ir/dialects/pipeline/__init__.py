"""The operators that hold a pipeline together: routing, loops and the entrance of a model."""
