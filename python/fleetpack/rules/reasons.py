"""Why a node stays, whatever room there is elsewhere. Blockers are listed in this order."""

from enum import StrEnum


class Blocked(StrEnum):
    # The node is no candidate.
    LEAVING = "Leaving"
    NOT_READY = "NotReady"
    NO_GPUS = "NoGpus"
    EMPTY = "Empty"
    IDLE_GPUS = "IdleGpus"
    ABOVE_THRESHOLD = "AboveThreshold"
    NO_FRACTIONAL_PODS = "NoFractionalPods"
    # Somebody has said no.
    OWN_NODE = "OwnNode"
    OPTED_OUT = "OptedOut"
    EXCLUDED = "Excluded"
    # A move would lose something.
    STATIC_POD = "StaticPod"
    OWNERLESS_POD = "OwnerlessPod"
    VIRTUAL_MACHINE = "VirtualMachine"
    GANG = "Gang"
    RUNNING_JOB = "RunningJob"
    LOCAL_STORAGE = "LocalStorage"
    UNKNOWN_VOLUME = "UnknownVolume"
    PINNED_VOLUME = "PinnedVolume"
    # A service would have too few pods.
    DISRUPTION_BUDGET = "DisruptionBudget"
    DOWNTIME = "Downtime"
    CANNOT_SURGE = "CannotSurge"
    # No equal replacement would come at once, on another node.
    TOLERATES_DRAIN = "ToleratesDrain"
    PINNED_POD = "PinnedPod"
    PINNED_DEVICE = "PinnedDevice"
    WORKLOAD_DEGRADED = "WorkloadDegraded"
    ROLLOUT = "Rollout"
    TEMPLATE_DIFFERS = "TemplateDiffers"
    UNPULLABLE_IMAGE = "UnpullableImage"
    MIXED_ROLES = "MixedRoles"
    RESOURCE_QUOTA = "ResourceQuota"
    QUEUE_QUOTA = "QueueQuota"
    # Time will lift these.
    STUCK_POD = "StuckPod"
    MOVING = "Moving"
    PENDING_POD = "PendingPod"
    SET_ASIDE = "SetAside"
    COOLDOWN = "Cooldown"
