"""A repair: rounds that export the whole model, between searches for fixes."""
