"""The objects that pipelines hand back, the operators that make them, and their pictures."""
