format: 1
object:
  kind: GPUNode
  name: busy
  namespace: null
status:
  phase: Running
  totalGPUs: 4
  managedGPUs: 4
  totalTFlops: "484"
  totalVRAM: 92136Mi
  totalGPUPods: 4
  virtualTFlops: "484"
  virtualVRAM: 92136Mi
  availableTFlops: 169400m
  availableVRAM: 32247Mi
  virtualAvailableTFlops: 169400m
  virtualAvailableVRAM: 32247Mi
  managedGPUDeviceIDs:
  - busy-gpu-0
  - busy-gpu-1
  - busy-gpu-2
  - busy-gpu-3
  nodeInfo:
    ramSize: 128Gi
  allocationInfo:
  - namespace: default
    name: train
    count: 1
  - namespace: default
    name: web
    count: 3
  tflops:
    total: "484"
    available: "169.4"
  conditions:
  - type: Ready
    status: "True"
    reason: NodeReady
    message: The Node is Ready.
    observedGeneration: 1
    lastTransitionTime: "2026-12-31T07:46:19Z"
  - type: CapacityKnown
    status: "True"
    reason: FromNodeLabels
    message: The cards are those of NVIDIA's node labels.
    observedGeneration: 1
    lastTransitionTime: "2026-12-31T07:46:19Z"
  observedGeneration: 1
