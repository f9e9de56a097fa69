"""Presentation of results as text, terminal output, files, charts and the HTML report."""
