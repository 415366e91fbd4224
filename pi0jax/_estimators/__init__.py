"""Estimators: each sees one data set and is a pure function of its summary."""
