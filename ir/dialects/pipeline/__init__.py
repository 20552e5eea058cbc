"""A pipeline's own operators: routing, loops, and binding arguments to a model's inputs."""
