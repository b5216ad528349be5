"""Running a model eagerly, and describing its modules, calls and dimensions."""
