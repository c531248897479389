"""Our speed and memory, against the same work in PyTorch.

To add a row, give it an entry in `rows.ROWS`, and write the function that it names on both sides: in `ours_steps.py`
and `peer_steps.py` or, if it reads what `drawn.py` writes, in `ours_files.py` and `peer_files.py`.
"""
