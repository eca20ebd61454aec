# Nodes that do not exist: seven with 8 GPUs, and one with none. Their pods run on this machine.
# The local back end adds the label kubernetes.io/hostname.
apiVersion: v1
kind: Node
metadata:
  name: virtual-1
  labels:
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    node.kubernetes.io/instance-type: demo-8xl4
    topology.kubernetes.io/region: demo
    topology.kubernetes.io/zone: demo-a
    nvidia.com/gpu.present: "true"
    nvidia.com/gpu.product: NVIDIA-L4
    nvidia.com/gpu.count: "8"
    nvidia.com/gpu.memory: "24576"
    gpu.type: l4
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: virtual-2
  labels:
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    node.kubernetes.io/instance-type: demo-8xa100
    topology.kubernetes.io/region: demo
    topology.kubernetes.io/zone: demo-a
    nvidia.com/gpu.present: "true"
    nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB
    nvidia.com/gpu.count: "8"
    nvidia.com/gpu.memory: "81920"
    gpu.type: a100
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: virtual-3
  labels:
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    node.kubernetes.io/instance-type: demo-8xa100
    topology.kubernetes.io/region: demo
    topology.kubernetes.io/zone: demo-a
    nvidia.com/gpu.present: "true"
    nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB
    nvidia.com/gpu.count: "8"
    nvidia.com/gpu.memory: "81920"
    gpu.type: a100
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: virtual-4
  labels:
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    node.kubernetes.io/instance-type: demo-8xh100
    topology.kubernetes.io/region: demo
    topology.kubernetes.io/zone: demo-b
    nvidia.com/gpu.present: "true"
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
    nvidia.com/gpu.count: "8"
    nvidia.com/gpu.memory: "81920"
    gpu.type: h100
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: virtual-5
  labels:
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    node.kubernetes.io/instance-type: demo-8xh100
    topology.kubernetes.io/region: demo
    topology.kubernetes.io/zone: demo-b
    nvidia.com/gpu.present: "true"
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
    nvidia.com/gpu.count: "8"
    nvidia.com/gpu.memory: "81920"
    gpu.type: h100
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: virtual-6
  labels:
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    node.kubernetes.io/instance-type: demo-8xh100
    topology.kubernetes.io/region: demo
    topology.kubernetes.io/zone: demo-c
    nvidia.com/gpu.present: "true"
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
    nvidia.com/gpu.count: "8"
    nvidia.com/gpu.memory: "81920"
    gpu.type: h100
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: virtual-7
  labels:
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    node.kubernetes.io/instance-type: demo-8xh100
    topology.kubernetes.io/region: demo
    topology.kubernetes.io/zone: demo-c
    nvidia.com/gpu.present: "true"
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
    nvidia.com/gpu.count: "8"
    nvidia.com/gpu.memory: "81920"
    gpu.type: h100
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: virtual-8
  labels:
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    node.kubernetes.io/instance-type: demo-cpu
    topology.kubernetes.io/region: demo
    topology.kubernetes.io/zone: demo-c
status:
  allocatable: {cpu: "32", memory: 128Gi}
