"""Part-of-speech tagging: the HMM (tagger.py), its spelling model, CoNLL-U files, and operations on treebanks."""
