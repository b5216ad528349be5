"""Ways from a failed export to its culprits. Each gives none if it has no evidence."""
