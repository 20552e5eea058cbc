"""One module for each layer kind."""
