"""The arithmetic of one bound of a quota, which is the same for every scheduler."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class QuotaUsage:
    """What counts against a quota, by resource."""

    used: dict[str, int] = field(default_factory=dict)
    waiting: list[Mapping[str, int]] = field(default_factory=list)  # for each pod without a node

    def add(self, amounts: Mapping[str, int]) -> None:
        """Count one more pod that has its resources."""
        for resource, amount in amounts.items():
            self.used[resource] = self.used.get(resource, 0) + amount

    def shortage(self, resource: str, most: int, wanted: int, freed: int) -> str:
        """Say why a pod that wants so much might be refused, or return "" if it has room.

        `freed` is what the old pod gives back first, and 0 for a surge. Pods that wait already may
        take that before the replacement does. They can't cost a surge anything, which is undone.
        """
        left = most - self.used.get(resource, 0) + freed
        if wanted > 0 and wanted > left:
            return f"has too little {resource} left"
        rivals = (asked.get(resource, 0) for asked in self.waiting if freed and wanted)
        if wanted > 0 and wanted + sum(asked for asked in rivals if asked <= left) > left:
            return f"might give the last of its {resource} to a pod that waits already"
        return ""
