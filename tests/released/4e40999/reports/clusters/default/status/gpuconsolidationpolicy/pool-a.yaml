format: 1
object:
  kind: GpuConsolidationPolicy
  name: pool-a
  namespace: null
status:
  conditions:
  - type: Available
    status: "True"
    reason: NoDrainableNode
    message: no node below 75% GPU use can be drained; `fleetpack explain` says why
    observedGeneration: 1
    lastTransitionTime: "2026-12-31T07:46:22Z"
  - type: Drained
    status: "True"
    reason: NodeDrained
    message: The drain of idle (2026-12-31T07:46:22Z) emptied the node.
    observedGeneration: 1
    lastTransitionTime: "2026-12-31T07:46:22Z"
  observedGeneration: 1
