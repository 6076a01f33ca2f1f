"""For each builtin, a function that draws a small model of it. Importing a module declares its recipes."""

from delegant_conformance.recipes import arithmetic, control, indexing, layers, movement, networks, sequence
from delegant_conformance.recipes.book import RECIPES

__all__ = ["RECIPES", "arithmetic", "control", "indexing", "layers", "movement", "networks", "sequence"]
