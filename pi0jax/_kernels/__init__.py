"""The passes over all the values: counting and sorting."""
