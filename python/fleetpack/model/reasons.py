"""Every reason that fleetpack gives for leaving a node, a pod or a policy alone."""

from enum import StrEnum


class Reason(StrEnum):
    """Why something stays, waits or stops, as the plan, the status and the report print it.

    The values are stored and printed, so they never change. A node's blockers are listed in the
    order of the members.
    """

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
    MISSING_PERMISSION = "MissingPermission"
    # A move would lose something.
    STATIC_POD = "StaticPod"
    NOTEBOOK = "Notebook"
    OWNERLESS_POD = "OwnerlessPod"
    VIRTUAL_MACHINE = "VirtualMachine"
    GANG = "Gang"
    MULTI_NODE = "MultiNode"
    UNKNOWN_OWNER = "UnknownOwner"
    RUNNING_JOB = "RunningJob"
    LOCAL_STORAGE = "LocalStorage"
    UNKNOWN_VOLUME = "UnknownVolume"
    PINNED_VOLUME = "PinnedVolume"
    # A service would have too few pods.
    DISRUPTION_BUDGET = "DisruptionBudget"
    DOWNTIME = "Downtime"
    NO_PROBE = "NoProbe"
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
    LIMIT_RANGE = "LimitRange"
    RESOURCE_QUOTA = "ResourceQuota"
    QUEUE_QUOTA = "QueueQuota"
    # Time will lift these.
    TERMINATING_POD = "TerminatingPod"
    STUCK_POD = "StuckPod"
    MOVING = "Moving"
    PENDING_POD = "PendingPod"
    SET_ASIDE = "SetAside"
    COOLDOWN = "Cooldown"
    # A node's GPUs cannot be accounted for.
    UNMODELLED = "Unmodelled"
    UNREADABLE = "Unreadable"
    WOULD_CHANGE_CARD = "WouldChangeCard"
    # A node stays for the sake of other moves.
    DESTINATION = "Destination"
    OTHER_POLICY = "OtherPolicy"
    NO_ROOM = "NoRoom"
    # The scheduler's choices rule a move out.
    WOULD_NOT_LAND = "WouldNotLand"
    WOULD_OPEN_NODE = "WouldOpenNode"
    WOULD_LEAVE_POOL = "WouldLeavePool"
    WOULD_LAND_UNMODELLED = "WouldLandUnmodelled"
    WOULD_LAND_ON_RESERVED = "WouldLandOnReserved"
    WOULD_WAIT = "WouldWait"
    OUT_OF_TURN = "OutOfTurn"
    # A drain of the plan is left to a later pass.
    MAX_NODES = "MaxNodes"
    EVICTION_LIMIT = "EvictionLimit"
    OUT_OF_ORDER = "OutOfOrder"
    POLICY_WAITS = "Held"
    # What a policy's plan comes to.
    CONSOLIDATING = "Consolidating"
    NO_MATCHING_NODE = "NoMatchingNodeSelector"
    NO_CANDIDATE = "NoCandidate"
    NO_DRAINABLE_NODE = "NoDrainableNode"
    EVACUATION_INCOMPLETE = "EvacuationIncomplete"
    # How far an evacuation gets.
    EVACUATED = "Evacuated"
    # No room is made for a Pending pod.
    MAKE_ROOM_OFF = "MakeRoomOff"
    NO_MOVES = "NoMoves"
    # A policy starts nothing, whatever its plan.
    INVALID_MANIFESTS = "InvalidManifests"
    REPORT_ONLY = "ReportOnly"
    NOT_APPLIED = "NotApplied"
    EVICTIONS_DISABLED = "EvictionsDisabled"
    REPLACEMENT_PENDING = "ReplacementPending"
    REPORT_PENDING = "ReportPending"
    PAUSED = "Paused"
    OUTSIDE_WINDOW = "OutsideWindow"
    WAITING = "Waiting"
    NEW_POLICY = "NewPolicy"
    # A drain ends short of its goal.
    CLEANED_UP = "CleanedUp"
    CLUSTER_UNAVAILABLE = "ClusterUnavailable"
    EVICTION_REFUSED = "EvictionRefused"
    HALTED = "Halted"
    JOURNAL_FULL = "JournalFull"
    JOURNAL_LOST = "JournalLost"
    LANDED_ASTRAY = "LandedAstray"
    LEFT_POOL = "LeftPool"
    NO_REPLACEMENT = "NoReplacement"
    NODE_REMOVED = "NodeRemoved"
    NODE_UNSETTLED = "NodeUnsettled"
    NOT_WANTED = "NotWanted"
    PASS_ENDED = "PassEnded"
    PASS_FAILED = "PassFailed"
    PLAN_OUTDATED = "PlanOutdated"
    POD_NOT_GONE = "PodNotGone"
    POLICY_GONE = "PolicyGone"
    POLICY_NOT_IN_FORCE = "PolicyNotInForce"
    REPLACEMENT_NOT_READY = "ReplacementNotReady"
    REPLACEMENT_UNSCHEDULABLE = "ReplacementUnschedulable"
    STOPPED = "Stopped"
    SURGE_REFUSED = "SurgeRefused"
    SURGE_UNDONE = "SurgeUndone"
    TAINT_REMOVED = "TaintRemoved"
