"""What the releases stored and promised still holds. ``record.py`` wrote ``released/``."""

from pathlib import Path

RELEASED = Path(__file__).with_name("released")
