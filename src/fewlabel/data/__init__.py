"""From files to arrays: finding images and their labels, decoding, and the preprocessing rule.

Nothing here imports PyTorch, so that the decoding processes start quickly.
"""
