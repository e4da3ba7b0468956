"""Exemplar-CNN: its training, its evaluation protocols and its experiments."""
