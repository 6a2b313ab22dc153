"""Poses the packing problem to Rust, and explains its answer."""
