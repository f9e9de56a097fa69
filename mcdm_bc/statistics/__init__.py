"""The uncertainty of metrics: bootstrap replicates, confidence intervals and hypothesis tests."""
