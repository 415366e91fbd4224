"""The distribution of the null p-values: as declared, and as fitted to a histogram."""
