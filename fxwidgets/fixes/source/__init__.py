"""Reading, editing and applying the source of the functions that a model runs."""
