# One gang that ends in seconds, one that runs for eight hours, and one that has to wait for it.
# The last two keep to the A100 nodes, which leaves a node free for trying things.
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: hello-gang}
spec:
  tasks:
    - name: worker
      replicas: 4
      template:
        spec:
          nodeSelector: {gpu.type: l4}
          containers:
            - name: main
              image: busybox
              command: [sh, -c, 'echo "$HOSTNAME runs on $NODE with GPUs $CUDA_VISIBLE_DEVICES"; sleep 2; echo done']
              env:
                - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
              resources:
                limits: {cpu: "4", nvidia.com/gpu: "2"}
---
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: long-training}
spec:
  activeDeadlineSeconds: 32400
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          nodeSelector: {gpu.type: a100}
          containers:
            - name: main
              image: busybox
              command: [sh, -c, 'for epoch in $(seq 960); do echo "epoch $epoch"; sleep 30; done']
              resources:
                limits: {cpu: "32", nvidia.com/gpu: "8"}
---
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: next-in-line}
spec:
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          nodeSelector: {gpu.type: a100}
          containers:
            - name: main
              image: busybox
              command: [sh, -c, 'echo "my turn"; sleep 30']
              resources:
                limits: {cpu: "32", nvidia.com/gpu: "8"}
