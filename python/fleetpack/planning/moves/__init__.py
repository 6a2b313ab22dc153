"""From a snapshot to drains, with a reason for every node that stays."""
