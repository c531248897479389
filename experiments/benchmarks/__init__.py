"""The speed and memory of our training steps, against the same steps in PyTorch.

To add a row, give it an entry in `rows.ROWS`, and write the function that it names in both `ours.py` and `peer.py`.
"""
