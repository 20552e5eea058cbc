"""The HTML page that says what compiling did to a model."""
