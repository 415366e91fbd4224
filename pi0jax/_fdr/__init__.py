"""From π0 to q-values and local false discovery rates."""
