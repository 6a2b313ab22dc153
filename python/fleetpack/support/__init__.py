"""Plumbing that any layer may use. Nothing here knows of pods or GPUs.

It holds the one HTTP client with its retries, proxies and rule for tokens; the reading of files and
of YAML within stated limits; the clock; the errors that users see; and the redaction that keeps
secrets out of every output.
"""
