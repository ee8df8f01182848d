"""Figures. Each is laid out once, by arithmetic on its measured labels, as a `Scene`.

PNG, SVG and PDF are all drawn from that. pyplot and its layout engines are too slow for `batch`.
"""
