"""The built-in classifiers, their preprocessing, and the fitted predictors that combine them."""
