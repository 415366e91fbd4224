"""Read p-values from result files, a chunk at a time, and write results safely."""
