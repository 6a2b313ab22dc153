format: 1
object:
  kind: VirtualMachineClass
  name: gpu-workstation
  namespace: null
status:
  phase: Ready
  conditions:
  - type: Ready
    status: "True"
    reason: SuitableNodesFound
    message: "0 nodes can run VMs of this class."
    observedGeneration: 1
    lastTransitionTime: "2026-12-31T07:46:19Z"
  - type: Discovered
    status: "False"
    reason: DiscoverySkip
    message: The CPU type is Host.
    observedGeneration: 1
    lastTransitionTime: "2026-12-31T07:46:19Z"
  observedGeneration: 1
