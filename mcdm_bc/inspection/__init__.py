"""Model-agnostic inspection of a saved model, by predicting synthetic samples."""
