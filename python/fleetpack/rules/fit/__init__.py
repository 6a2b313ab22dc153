"""Encodes pods, nodes and their scheduling rules for Rust, which decides what fits where."""
