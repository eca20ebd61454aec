# The worked example of docs/admins/queues.md: batchyard simulate examples/sharing.yaml --until 400
apiVersion: v1
kind: Node
metadata: {name: n1}
status: {allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}}
---
apiVersion: v1
kind: Node
metadata: {name: n2}
status: {allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}}
---
apiVersion: v1
kind: Node
metadata: {name: n3}
status: {allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}}
---
apiVersion: v1
kind: Node
metadata: {name: n4}
status: {allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}}
---
apiVersion: batchyard.io/v1
kind: Queue
metadata: {name: production}
spec: {guarantee: {nvidia.com/gpu: 4}}
---
apiVersion: batchyard.io/v1
kind: Queue
metadata: {name: research}
spec: {}
---
apiVersion: batchyard.io/v1
kind: Queue
metadata: {name: vision}
spec: {parent: research, deserved: {nvidia.com/gpu: 8}, weight: 3}
---
apiVersion: batchyard.io/v1
kind: Queue
metadata: {name: speech}
spec: {parent: research, deserved: {nvidia.com/gpu: 8}}
---
apiVersion: batchyard.io/v1
kind: Job
metadata:
  name: sweep
  annotations: {batchyard.io/submit-at: "0"}
spec:
  queue: vision
  minAvailable: 1
  tasks:
    - name: worker
      replicas: 32
      template:
        spec:
          containers:
            - {name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 1}}}
---
apiVersion: batchyard.io/v1
kind: Job
metadata:
  name: finetune
  annotations: {batchyard.io/submit-at: "100"}
spec:
  queue: speech
  minAvailable: 8
  tasks:
    - name: worker
      replicas: 8
      template:
        spec:
          containers:
            - {name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 1}}}
---
apiVersion: batchyard.io/v1
kind: Job
metadata:
  name: tuning
  annotations: {batchyard.io/submit-at: "200"}
spec:
  queue: speech
  minAvailable: 1
  tasks:
    - name: worker
      replicas: 16
      template:
        spec:
          containers:
            - {name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 1}}}
---
apiVersion: batchyard.io/v1
kind: Job
metadata:
  name: serving
  annotations: {batchyard.io/submit-at: "300"}
spec:
  queue: production
  minAvailable: 4
  tasks:
    - name: worker
      replicas: 4
      template:
        spec:
          containers:
            - {name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 1}}}
