"""The OAAX runtime: its C sources, and the worker process that the libraries start."""
