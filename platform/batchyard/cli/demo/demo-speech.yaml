# A template, and a flow that runs it for three languages, two at a time. It takes about an hour.
apiVersion: batchyard.io/v1
kind: JobTemplate
metadata: {name: train-recogniser}
spec:
  queue: demo-speech
  parameters:
    - {name: language, choices: [english, german, japanese], description: The language of the recordings}
    - {name: epochs, default: 60, description: Each takes 30 seconds}
  tasks:
    - name: worker
      template:
        spec:
          nodeSelector: {topology.kubernetes.io/zone: demo-c}
          containers:
            - name: main
              image: busybox
              command:
                - sh
                - -c
                - for epoch in $(seq ${{ params.epochs }}); do echo "${{ params.language }}, epoch $epoch"; sleep 30; done
              resources:
                limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "4"}
---
apiVersion: batchyard.io/v1
kind: JobFlow
metadata: {name: release-recogniser}
spec:
  queue: demo-speech
  steps:
    - name: prepare
      job: &brief
        tasks:
          - name: main
            template:
              spec:
                nodeSelector: {node.kubernetes.io/instance-type: demo-cpu}
                containers:
                  - {name: main, image: busybox, command: [echo, done], resources: {limits: {cpu: "2"}}}
    - name: train
      dependsOn: [prepare]
      template: train-recogniser
      forEach: [english, german, japanese]
      parallelism: 2
      parameters: {language: "${{ item }}"}
      maxRetry: 1
    - {name: baseline, dependsOn: [prepare], job: *brief}
    - {name: evaluate, dependsOn: [train, baseline], job: *brief}
    - {name: publish, dependsOn: [evaluate], job: *brief}
    - {name: alert, dependsOn: [evaluate], when: failure, job: *brief}
