# The team deserves 8 GPUs. This gang takes 16, so it borrows 8 that demo-speech leaves idle.
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: pretrain-detector}
spec:
  queue: demo-vision
  policies:
    - {event: PodFailed, action: RestartJob, maxRetry: 3}
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          nodeSelector: {topology.kubernetes.io/zone: demo-b}
          containers:
            - name: main
              image: busybox
              command: [sh, -c, 'for step in $(seq 960); do echo "step $step of 960"; sleep 30; done']
              resources:
                limits: {cpu: "48", memory: 384Gi, nvidia.com/gpu: "8"}
