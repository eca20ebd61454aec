# Two queues on three GPU models. docs/admins/queues.md explains the outcome.
#   batchyard simulate examples/mixed-fleet.yaml --until 300
apiVersion: v1
kind: Node
metadata: {name: h100, labels: {nvidia.com/gpu.product: H100}}
status: {allocatable: {nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: a100, labels: {nvidia.com/gpu.product: A100}}
status: {allocatable: {nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: t4, labels: {nvidia.com/gpu.product: T4}}
spec: {taints: [{key: old, effect: NoSchedule}]}
status: {allocatable: {nvidia.com/gpu: 8}}
---
apiVersion: batchyard.io/v1
kind: Queue
metadata: {name: vision}
spec: {}
---
apiVersion: batchyard.io/v1
kind: Queue
metadata: {name: speech}
spec: {deserved: {nvidia.com/gpu@H100: 6}}
---
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: search, annotations: {batchyard.io/submit-at: "0"}}
spec:
  queue: vision
  minAvailable: 1
  tasks:
    - replicas: 24
      template:
        spec:
          tolerations: [{key: old, operator: Exists}]
          containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
---
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: decode, annotations: {batchyard.io/submit-at: "100"}}
spec:
  queue: speech
  minAvailable: 1
  gpuModels: [A100]
  tasks:
    - replicas: 8
      template:
        spec:
          containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
---
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: train, annotations: {batchyard.io/submit-at: "200"}}
spec:
  queue: speech
  gpuModels: [H100]
  tasks:
    - replicas: 6
      template:
        spec:
          containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
