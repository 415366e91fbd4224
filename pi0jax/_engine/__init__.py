"""Runs an estimator over rows: padding, chunking, threads, dtypes and devices."""
