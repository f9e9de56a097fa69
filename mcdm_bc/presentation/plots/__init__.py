"""Plotting functions, each returning a matplotlib figure in the style that `style` defines."""
