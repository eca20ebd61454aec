# The first job takes all 8 GPUs that the queue allows, so the second waits although GPUs are free.
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: embed-catalogue}
spec:
  queue: demo-search
  activeDeadlineSeconds: 32400
  tasks:
    - name: worker
      replicas: 4
      template:
        spec:
          nodeSelector: {gpu.type: h100, topology.kubernetes.io/zone: demo-c}
          containers:
            - name: main
              image: busybox
              command: [sh, -c, 'for shard in $(seq 960); do echo "shard $shard of 960"; sleep 30; done']
              resources:
                limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "2"}
---
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: evaluate-ranker}
spec:
  queue: demo-search
  activeDeadlineSeconds: 600
  tasks:
    - name: worker
      template:
        spec:
          containers:
            - name: main
              image: busybox
              command: [sh, -c, 'echo "ranking the test queries"; sleep 30']
              resources:
                limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "2"}
---
apiVersion: batchyard.io/v1
kind: CronJob
metadata: {name: refresh-index}
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      queue: demo-search
      tasks:
        - name: main
          template:
            spec:
              nodeSelector: {node.kubernetes.io/instance-type: demo-cpu}
              containers:
                - {name: main, image: busybox, command: [echo, the index is current], resources: {limits: {cpu: "2"}}}
