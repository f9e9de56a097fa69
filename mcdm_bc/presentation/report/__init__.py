"""The self-contained HTML report of a ranking and its run."""
