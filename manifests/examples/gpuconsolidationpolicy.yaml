# Packs the fractional-GPU pods of one pool onto fewer nodes, with no service down.
apiVersion: rightsizing.kubex.ai/v1alpha1
kind: GpuConsolidationPolicy
metadata:
  name: pool-a
  # annotations:
  #   fleetpack.dev/max-nodes: "10%"   # of the pool in one pass, in place of one node
  #   fleetpack.dev/window: Mon-Fri 22:00-06:00 Europe/Berlin
spec:
  experimental:
    gpuKaiContract: v1alpha1-2026-07
  # Pods must be able to run on any node of the pool. Use one policy for each GPU model.
  nodeSelector:
    matchLabels:
      kubex.ai/gpu-pool: pool-a
  # Only nodes that use less of their GPUs than this are drained.
  utilizationThresholdPercent: 75
  requeueAfter: 1m
