"""Tries the next pass in a simulation, so that the plan promises only what that pass will do.

Start with `rehearsal`.
"""
