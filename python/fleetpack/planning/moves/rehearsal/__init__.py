"""Tries the next pass on paper, so that the plan promises only what that pass will do.

Start with `rehearsal`.
"""
