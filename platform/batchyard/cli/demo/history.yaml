# The kinds of job that make up the teams' past. Each kind ran again and again, on nodes of its own.
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: finetune-detector}
spec:
  queue: demo-vision
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          nodeSelector: {gpu.type: h100}
          containers:
            - name: main
              image: busybox
              command: [sh, -c, 'echo "working"; sleep 30']
              resources:
                limits: {cpu: "32", memory: 256Gi, nvidia.com/gpu: "8"}
---
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: segment-frames}
spec:
  queue: demo-vision
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          nodeSelector: {gpu.type: a100}
          containers:
            - name: main
              image: busybox
              command: [sh, -c, 'echo "working"; sleep 30']
              resources:
                limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "4"}
---
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: align-transcripts}
spec:
  queue: demo-speech
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          nodeSelector: {gpu.type: h100}
          containers:
            - name: main
              image: busybox
              command: [sh, -c, 'echo "working"; sleep 30']
              resources:
                limits: {cpu: "32", memory: 256Gi, nvidia.com/gpu: "8"}
---
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: train-ranker}
spec:
  queue: demo-search
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          nodeSelector: {gpu.type: h100}
          containers:
            - name: main
              image: busybox
              command: [sh, -c, 'echo "working"; sleep 30']
              resources:
                limits: {cpu: "24", memory: 192Gi, nvidia.com/gpu: "6"}
