"""Read and write text files, tables and saved models."""
