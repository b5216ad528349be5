"""Finding where an export that passed stops holding, with no further export."""
