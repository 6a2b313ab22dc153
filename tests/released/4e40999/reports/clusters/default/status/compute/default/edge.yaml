format: 1
object:
  kind: Compute
  name: edge
  namespace: default
status:
  ready: true
  computeAvailable: true
  controlPlaneCompute:
  - architecture: AMD64
    cpuCount: 8
    instances: 1
    machines:
      edge-rack1-01: in-use
  workerCompute:
  - architecture: AMD64
    gpuVariant:
      name: NVIDIA L4 | 22 GB
      model: NVIDIA L4
      gpuCount: 2
      perGPUMemory: "22 GB"
      totalGPUMemory: "44 GB"
    instances: 1
    machines:
      edge-rack1-02: available
  edgeHostDetails:
    edge-rack1-01:
      nics:
      - name: eth0
        isDefault: true
      resolvedNIC: eth0
      hasUsableNetworkValues: true
    edge-rack1-02:
      nics:
      - name: eth0
        isDefault: true
      resolvedNIC: eth0
      hasUsableNetworkValues: true
  conditions:
  - type: Ready
    status: "True"
    reason: HostsListed
    message: Palette lists 2 hosts tagged palette.ai.
    observedGeneration: 1
    lastTransitionTime: "2026-12-31T07:46:19Z"
  - type: HostsDescribed
    status: "True"
    reason: AllDescribed
    message: All tags are in order.
    observedGeneration: 1
    lastTransitionTime: "2026-12-31T07:46:19Z"
  observedGeneration: 1
