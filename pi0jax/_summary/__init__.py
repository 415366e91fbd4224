"""The one pass over the p-values, and the view of its result that estimators get."""
