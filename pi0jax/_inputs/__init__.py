"""From whatever the user passes to rows of p-values."""
