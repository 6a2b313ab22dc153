"""Every reason that fleetpack gives for leaving a node, a pod or a policy alone."""

from enum import StrEnum
from typing import Self


class Reason(StrEnum):
    """Why something stays, waits or stops, as the plan, the status and the report print it.

    The values are stored and printed, so they never change. A node's blockers are listed in the
    order of the members. Where people can do something about a reason, its member says what. That
    `remedy` fits every case of the reason, and an `Obstacle`'s message is more exact about one.
    """

    remedy: str

    def __new__(cls, value: str, remedy: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member.remedy = value, remedy
        return member

    # The node is no candidate.
    LEAVING = "Leaving", "wait until the node has gone"
    NOT_READY = "NotReady", "repair or remove the node"
    NO_GPUS = "NoGpus"
    EMPTY = "Empty"
    IDLE_GPUS = "IdleGpus"
    ABOVE_THRESHOLD = "AboveThreshold", "raise utilizationThresholdPercent"
    NO_FRACTIONAL_PODS = "NoFractionalPods"
    # Somebody has said no.
    OWN_NODE = "OwnNode", "run fleetpack outside the pool"
    OPTED_OUT = "OptedOut", "remove the opt-out"
    EXCLUDED = "Excluded", "narrow the policy's exclusions"
    MISSING_PERMISSION = "MissingPermission", "run `fleetpack install` again"
    # A move would lose something.
    STATIC_POD = "StaticPod", "remove the pod's manifest from the node"
    NOTEBOOK = "Notebook", "wait for its user to stop it, or cull idle ones"
    OWNERLESS_POD = "OwnerlessPod", "give the pod a controller"
    VIRTUAL_MACHINE = "VirtualMachine", "migrate or stop the virtual machine"
    GANG = "Gang", "wait for the gang to finish, or move it by hand"
    MULTI_NODE = "MultiNode", "move its pods by hand, all together"
    UNKNOWN_OWNER = "UnknownOwner", "accept downtime, if each pod can restart alone"
    RUNNING_JOB = "RunningJob", "wait for it to finish, or mark it safe to evict"
    LOCAL_STORAGE = "LocalStorage", "mark the volume disposable, or use network storage"
    UNKNOWN_VOLUME = "UnknownVolume", "add the claims and volumes to the snapshot"
    PINNED_VOLUME = "PinnedVolume", "give each pod a claim of its own"
    # A service would have too few pods.
    DISRUPTION_BUDGET = "DisruptionBudget", "add replicas, or relax the budget"
    DOWNTIME = "Downtime", "add a replica, or accept downtime"
    NO_PROBE = "NoProbe", "give the pod a readiness probe"
    CANNOT_SURGE = "CannotSurge"
    # No equal replacement would come at once, on another node.
    TOLERATES_DRAIN = "ToleratesDrain", "narrow the pod's tolerations"
    PINNED_POD = "PinnedPod", "let the scheduler place the pod, or mark it as an agent"
    PINNED_DEVICE = "PinnedDevice", "ask for any card, not for a particular one"
    WORKLOAD_DEGRADED = "WorkloadDegraded", "repair the replicas that are not Ready"
    ROLLOUT = "Rollout", "resume the rollout, or wait for it to end"
    TEMPLATE_DIFFERS = "TemplateDiffers", "bring the pod and its template into line"
    UNPULLABLE_IMAGE = "UnpullableImage", "restore the image or its pull secret"
    MIXED_ROLES = "MixedRoles", "mark the pod safe to evict, if no other depends on it"
    LIMIT_RANGE = "LimitRange", "bring the pod's requests within the LimitRange"
    RESOURCE_QUOTA = "ResourceQuota", "raise the quota by one pod"
    QUEUE_QUOTA = "QueueQuota", "raise the queue's quota"
    # Time will lift these.
    TERMINATING_POD = "TerminatingPod", "wait until the pod has gone"
    STUCK_POD = "StuckPod", "see to the pod's finalizers"
    MOVING = "Moving", "wait for the surge to end"
    PENDING_POD = "PendingPod", "wait for the pending pod to start"
    SET_ASIDE = "SetAside", "mend what ended the last drain, and wait"
    COOLDOWN = "Cooldown", "wait, or shorten the cooldown"
    # A node's GPUs cannot be accounted for.
    UNMODELLED = "Unmodelled", "list the way of sharing, if it is a known one"
    UNREADABLE = "Unreadable", "correct the quantity or annotation"
    WOULD_CHANGE_CARD = "WouldChangeCard", "keep the pod off nodes with smaller cards"
    # A node stays for the sake of other moves.
    DESTINATION = "Destination"
    OTHER_POLICY = "OtherPolicy"
    NO_ROOM = "NoRoom", "lower the pod's requests, or loosen its constraints"
    HEADROOM = "Headroom", "lower fleetpack.dev/headroom on the policy"
    # The scheduler's choices rule a move out.
    WOULD_NOT_LAND = "WouldNotLand", "let the policy steer"
    WOULD_OPEN_NODE = "WouldOpenNode", "let the policy steer, or remove the empty node"
    WOULD_LEAVE_POOL = "WouldLeavePool", "give the pod a node selector for the pool"
    WOULD_LAND_UNMODELLED = "WouldLandUnmodelled", "keep the pod off that node"
    WOULD_LAND_ON_RESERVED = "WouldLandOnReserved", "let the policy steer"
    WORSE_NODE = "WorseNode", "keep the pod off such nodes, or let the policy steer"
    WOULD_GATHER = "WouldGather", "accept downtime, or leave room on another node"
    WOULD_WAIT = "WouldWait"
    OUT_OF_TURN = "OutOfTurn"
    # A drain of the plan is left to a later pass.
    MAX_NODES = "MaxNodes", "raise max-nodes"
    EVICTION_LIMIT = "EvictionLimit", "raise --max-evictions"
    OUT_OF_ORDER = "OutOfOrder"
    # What a policy's plan comes to.
    CONSOLIDATING = "Consolidating"
    NO_MATCHING_NODE = "NoMatchingNodeSelector"
    NO_CANDIDATE = "NoCandidate"
    NO_DRAINABLE_NODE = "NoDrainableNode"
    EVACUATION_INCOMPLETE = "EvacuationIncomplete"
    # How far an evacuation gets.
    EVACUATED = "Evacuated"
    # No room is made for a Pending pod.
    MAKE_ROOM_OFF = "MakeRoomOff", "turn make-room on"
    NO_MOVES = "NoMoves"
    # A policy starts nothing, whatever its plan.
    INVALID_MANIFESTS = "InvalidManifests", "correct the manifests"
    REPORT_ONLY = "ReportOnly"
    NOT_APPLIED = "NotApplied"
    EVICTIONS_DISABLED = "EvictionsDisabled"
    REPLACEMENT_PENDING = "ReplacementPending"
    REPORT_PENDING = "ReportPending"
    PAUSED = "Paused", "run `fleetpack resume`"
    OUTSIDE_WINDOW = "OutsideWindow", "wait for the window, or widen it"
    WAITING = "Waiting"
    NEW_POLICY = "NewPolicy"
    POOL_GROWING = "PoolGrowing"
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
