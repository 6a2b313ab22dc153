"""Shortens the long names that clouds give to nodes, so that the names can still be told apart."""

from collections.abc import Sequence

from fleetpack.report.document import printable

LONGEST_NAME = 32


def node_labels(names: Sequence[str], longest: int = LONGEST_NAME) -> list[str]:
    """Return a label of at most `longest` characters for each name.

    A domain that all the names share goes first. After that the start of a name is cut, because
    the names in a pool differ at their ends.
    """
    labels = [printable(name) for name in names]
    if len(labels) > 1 and max(map(len, labels)) > longest:
        hosts, _, domains = zip(*(label.partition(".") for label in labels), strict=True)
        labels = list(hosts) if len(set(domains)) == 1 else labels
    return [label if len(label) <= longest else "…" + label[1 - longest :] for label in labels]


def short_names(names: Sequence[str]) -> dict[str, str]:
    """Map long names that share a domain to the names without it. Other names need no entry."""
    names = list(dict.fromkeys(names))
    hosts, domains = ([name.partition(".")[part] for name in names] for part in (0, 2))
    if len(set(domains)) == 1 and max(map(len, names)) > LONGEST_NAME:
        return dict(zip(names, hosts, strict=True))
    return {}
