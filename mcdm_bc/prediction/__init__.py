"""Fitting, prediction, validation and recalibration of the selected candidate."""
