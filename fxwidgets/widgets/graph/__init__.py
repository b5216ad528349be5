"""A graph as a picture: boxes and arrows, then DOT, then positions."""
