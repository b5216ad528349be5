"""Finding the modules that a file computes wrongly, by running it beside the model."""
