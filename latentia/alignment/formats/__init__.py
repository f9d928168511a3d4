"""The files of word alignment: corpora, links, translation tables and saved models."""
