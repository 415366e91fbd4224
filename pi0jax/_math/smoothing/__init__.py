"""From counts in equal bins on [0, 1] to a density. Knows nothing of p-values or of inputs."""
