"""Kernel functions and their tiled products."""
