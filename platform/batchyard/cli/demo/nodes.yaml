# Three nodes of 8 GPUs that do not exist. Their pods run on this machine.
apiVersion: v1
kind: Node
metadata:
  name: virtual-1
  labels: {gpu.type: l4}
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: virtual-2
  labels: {gpu.type: a100}
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: virtual-3
  labels: {gpu.type: a100}
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
