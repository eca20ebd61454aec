# The demo's teams share the 32 H100 GPUs. Each team's work is in the file that has its queue's name.
apiVersion: batchyard.io/v1
kind: Queue
metadata: {name: demo-research}
spec:
  deserved: {nvidia.com/gpu: 24}
  budget: {period: month, hours: {nvidia.com/gpu: 20000}}
  access: {allow: [localProcesses]}
---
apiVersion: batchyard.io/v1
kind: Queue
metadata: {name: demo-vision}
spec:
  parent: demo-research
  deserved: {nvidia.com/gpu: 8}
---
apiVersion: batchyard.io/v1
kind: Queue
metadata: {name: demo-speech}
spec:
  parent: demo-research
  deserved: {nvidia.com/gpu: 16}
---
apiVersion: batchyard.io/v1
kind: Queue
metadata: {name: demo-search}
spec:
  guarantee: {nvidia.com/gpu: 4}
  deserved: {nvidia.com/gpu: 8}
  capability: {nvidia.com/gpu: 8}
  access: {allow: [localProcesses]}
