format: 1
object:
  kind: GPUNode
  name: idle
  namespace: null
status:
  phase: Running
  totalGPUs: 2
  managedGPUs: 2
  totalTFlops: "242"
  totalVRAM: 46068Mi
  totalGPUPods: 0
  virtualTFlops: "242"
  virtualVRAM: 46068Mi
  availableTFlops: "242"
  availableVRAM: 46068Mi
  virtualAvailableTFlops: "242"
  virtualAvailableVRAM: 46068Mi
  managedGPUDeviceIDs:
  - idle-gpu-0
  - idle-gpu-1
  nodeInfo:
    ramSize: 128Gi
  tflops:
    total: "242"
    available: "242"
  conditions:
  - type: Ready
    status: "True"
    reason: NodeReady
    message: The Node is Ready.
    observedGeneration: 1
    lastTransitionTime: "2026-12-31T07:46:22Z"
  - type: CapacityKnown
    status: "True"
    reason: FromNodeLabels
    message: The cards are those of NVIDIA's node labels.
    observedGeneration: 1
    lastTransitionTime: "2026-12-31T07:46:19Z"
  observedGeneration: 1
