# Three pods that start together or not at all. It runs on a laptop and on a cluster.
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: hello}
spec:
  tasks:
    - name: worker
      replicas: 3
      template:
        spec:
          containers:
            - name: main
              image: busybox
              command: [sh, -c, 'echo "hello from $HOSTNAME"; sleep 2']
              resources:
                limits: {cpu: 100m, memory: 64Mi}
