"""The public names of word alignment."""

from latentia.alignment.aligner import Aligner, Alignment, align, score, symmetrise
from latentia.alignment.links import Accuracy, Links

__all__ = ["Accuracy", "Aligner", "Alignment", "Links", "align", "score", "symmetrise"]
