"""Figures. Matplotlib loads at the first call."""
