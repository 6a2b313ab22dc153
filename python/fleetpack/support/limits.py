"""The limits on what is read. They lie well above real use, and larger input is refused."""

MIB = 1024 * 1024

FILE_BYTES = 64 * MIB  # a manifest, a hosts file or a table of GPU models
TOKEN_BYTES = MIB
SNAPSHOT_BYTES = 1024 * MIB
# Anything but one JSON List in UTF-8 is parsed whole, which takes many times its size in memory.
PARSED_SNAPSHOT_BYTES = 256 * MIB

ENTRIES = 250_000  # of one list or mapping, and documents of one file
VALUES = 3_000_000  # of one YAML document or JSON file
SNAPSHOT_VALUES = 10_000_000
OBJECT_VALUES = 100_000  # of one object of our kinds
NESTING = 100
# Aliases may grow a document to this many times its length, but by no more than ALIAS_BYTES.
ALIAS_FACTOR = 100
ALIAS_BYTES = 16 * MIB

OBJECTS = 100_000
ERRORS = 10_000
KUSTOMIZE_SECONDS = 120


def too_large(limit: int) -> str:
    return f"is larger than the limit of {limit // MIB:,} MiB"
