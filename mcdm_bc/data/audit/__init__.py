"""The data audit: column types and roles, sample grouping, and checks for biased evaluation."""
