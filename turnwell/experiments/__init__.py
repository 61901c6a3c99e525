"""Reads an experiment's file, which is in Determined's format.

Start at `config.py`, which combines the file's fields (`sections.py`), its hyperparameters (`space.py`), its search
method (`methods.py`) and its command (`entrypoints.py`). This is part of the client because `experiment preview` needs
no portal. It may import only the shared modules of `turnwell`.
"""
