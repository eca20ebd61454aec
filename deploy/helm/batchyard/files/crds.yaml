apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobs.batchyard.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: batchyard.io
  scope: Namespaced
  names:
    kind: Job
    plural: jobs
    singular: job
    shortNames:
    - byjob
    categories:
    - batchyard
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      jsonPath: .status.state.phase
      type: string
    - name: Queue
      jsonPath: .status.queue
      type: string
    - name: Pending
      jsonPath: .status.pending
      type: integer
      priority: 1
    - name: Running
      jsonPath: .status.running
      type: integer
    - name: Succeeded
      jsonPath: .status.succeeded
      type: integer
    - name: Failed
      jsonPath: .status.failed
      type: integer
    - name: Reason
      jsonPath: .status.state.reason
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    - name: Message
      jsonPath: .status.state.message
      type: string
      priority: 1
    schema:
      openAPIV3Schema:
        description: A gang of pods that starts whole or not at all. Deleting it cancels the job.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to run.
            type: object
            properties:
              queue:
                description: The queue whose quota the job uses.
                type: string
              minAvailable:
                description: How many pods must start together, and must succeed. Below the sum of the tasks', it overrides them.
                type: integer
              maxRetry:
                description: The most restarts by policies, after which the job fails.
                type: integer
              startTimeoutSeconds:
                description: A pod that is kept from starting for so long, by a mistyped image for example, fails the job.
                x-kubernetes-preserve-unknown-fields: true
              preemptible:
                description: Whether the job may be evicted to make room for another.
                type: boolean
              movable:
                description: Whether the job may be evicted and restarted on other nodes, to consolidate free space.
                type: boolean
              policies:
                description: What to do when pods fail, complete or are evicted. The first that matches applies.
                type: array
                items:
                  description: What to do when something happens to a job's pods. It has either `events` or `exitCode`.
                  type: object
                  properties:
                    events:
                      description: The events that trigger the action. `*` stands for any. A single one may be written as `event`.
                      type: array
                      items:
                        type: string
                        enum:
                        - PodFailed
                        - PodEvicted
                        - PodPending
                        - TaskCompleted
                        - TaskFailed
                        - Unknown
                        - JobUpdated
                        - '*'
                        - ''
                        nullable: true
                    exitCode:
                      description: The exit code of a failed pod that triggers the action.
                      type: integer
                    action:
                      description: What is done to the job, the task or the pod.
                      type: string
                      enum:
                      - RestartJob
                      - RestartTask
                      - RestartPod
                      - AbortJob
                      - TerminateJob
                      - CompleteJob
                      - ResumeJob
                      - RestartPartition
                      - ''
                    timeout:
                      description: The seconds for which the event must hold before the action is taken.
                      x-kubernetes-preserve-unknown-fields: true
                    maxRetry:
                      description: The most restarts by this policy, in place of the task's or the job's limit.
                      type: integer
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              plugins:
                description: The arguments of each job plugin, such as `pytorch`, including the plugins that others imply.
                type: object
                additionalProperties:
                  type: array
                  items:
                    type: string
                    nullable: true
                  nullable: true
              volumes:
                description: The claims that all the job's pods mount.
                type: array
                items:
                  description: A claim that every regular container mounts. It has either `volumeClaimName` or `volumeClaim`.
                  type: object
                  properties:
                    mountPath:
                      description: Where the claim is mounted.
                      type: string
                    volumeClaimName:
                      description: The name of an existing claim. The job waits until there is one.
                      type: string
                    volumeClaim:
                      description: A Kubernetes PersistentVolumeClaimSpec, from which a claim is created for the job.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              tasks:
                description: The groups of pods. There is at least one.
                type: array
                items:
                  description: A group of identical pods in a job.
                  type: object
                  properties:
                    name:
                      description: Unique in the job.
                      type: string
                    replicas:
                      description: The number of pods.
                      type: integer
                    minAvailable:
                      description: How many of the task's pods must start together, and must succeed.
                      type: integer
                    policies:
                      description: These are tried before the job's.
                      type: array
                      items:
                        description: What to do when something happens to a job's pods. It has either `events` or `exitCode`.
                        type: object
                        properties:
                          events:
                            description: The events that trigger the action. `*` stands for any. A single one may be written as `event`.
                            type: array
                            items:
                              type: string
                              enum:
                              - PodFailed
                              - PodEvicted
                              - PodPending
                              - TaskCompleted
                              - TaskFailed
                              - Unknown
                              - JobUpdated
                              - '*'
                              - ''
                              nullable: true
                          exitCode:
                            description: The exit code of a failed pod that triggers the action.
                            type: integer
                          action:
                            description: What is done to the job, the task or the pod.
                            type: string
                            enum:
                            - RestartJob
                            - RestartTask
                            - RestartPod
                            - AbortJob
                            - TerminateJob
                            - CompleteJob
                            - ResumeJob
                            - RestartPartition
                            - ''
                          timeout:
                            description: The seconds for which the event must hold before the action is taken.
                            x-kubernetes-preserve-unknown-fields: true
                          maxRetry:
                            description: The most restarts by this policy, in place of the task's or the job's limit.
                            type: integer
                        x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                    template:
                      description: A Kubernetes PodTemplateSpec.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    topology:
                      description: Keeps the task's pods close together.
                      type: object
                      properties:
                        required:
                          description: The level of which one domain must hold all the pods.
                          type: string
                        preferred:
                          description: The level of which one domain should hold all the pods, if there is room.
                          type: string
                      x-kubernetes-preserve-unknown-fields: true
                    topologyPolicy:
                      description: The policy that a node's topology manager must have, for NUMA alignment.
                      type: string
                    failAfterRestarts:
                      description: The number of container restarts in the task that raises `TaskFailed`.
                      type: integer
                    maxRetry:
                      description: The most restarts by the task's policies, in place of the job's limit.
                      type: integer
                    dependsOn:
                      description: The tasks that must be ready first.
                      type: object
                      properties:
                        name:
                          description: The names of those tasks.
                          type: array
                          items:
                            type: string
                            nullable: true
                        iteration:
                          description: Whether all of them must be ready, or any one.
                          type: string
                          enum:
                          - all
                          - any
                          - ''
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              topology:
                description: Keeps all the job's pods close together.
                type: object
                properties:
                  required:
                    description: The level of which one domain must hold all the pods.
                    type: string
                  preferred:
                    description: The level of which one domain should hold all the pods, if there is room.
                    type: string
                x-kubernetes-preserve-unknown-fields: true
              schedulerName:
                description: Set if the job was written for Volcano. Its pods then get Volcano's labels too.
                x-kubernetes-preserve-unknown-fields: true
              priorityClassName:
                description: One of Batchyard's priority classes. Without one, the default class applies, or priority 0.
                type: string
              activeDeadlineSeconds:
                description: The time limit of each run, counted from the placement of its gang. It may be written as `4h`.
                x-kubernetes-preserve-unknown-fields: true
              ttlSecondsAfterFinished:
                description: So long after the job ends, its pods and the claims that it created are deleted.
                x-kubernetes-preserve-unknown-fields: true
              after:
                description: The job is queued once all of these have ended as it says, and is cancelled if one cannot.
                type: array
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              gpuModels:
                description: Names such as `A100`. All its pods that use GPUs run on one model that some name means.
                type: array
                items:
                  type: string
                  nullable: true
              minSuccess:
                description: The job completes as soon as so many pods have succeeded.
                type: integer
              configMaps:
                description: The job's own ConfigMaps. In its pod templates, their names mean these and not the namespace's.
                type: array
                items:
                  description: A ConfigMap that is created for one job, and deleted when the job ends.
                  type: object
                  properties:
                    name:
                      description: What the job's pod templates call it. Its name in the cluster also holds the job's name and id.
                      type: string
                    data:
                      description: Text, by key.
                      type: object
                      additionalProperties:
                        type: string
                        nullable: true
                    binaryData:
                      description: Bytes in base64, by key.
                      type: object
                      additionalProperties:
                        type: string
                        nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              code:
                description: The snapshot that is unpacked as every pod's working folder.
                type: object
                properties:
                  digest:
                    description: Identifies the snapshot.
                    type: string
                  commit:
                    description: The git commit that was checked out.
                    type: string
                  dirty:
                    description: Whether the folder differed from that commit.
                    type: boolean
                x-kubernetes-preserve-unknown-fields: true
              artifacts:
                description: Files and folders that are kept when a pod ends. A relative path starts in the working folder.
                type: array
                items:
                  type: string
                  nullable: true
              secrets:
                description: Secrets that the job's owner has made with `batchyard secret`. Its containers get their variables.
                type: array
                items:
                  type: string
                  nullable: true
              mail:
                description: 'Mails the owner when the job ends: in any way, or with `failure` only if it has not completed.'
                type: string
                enum:
                - end
                - failure
                - ''
              suspend:
                description: Whether the job is submitted suspended. In a Job object, changing it suspends or resumes the job.
                type: boolean
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            description: What Batchyard has made of the object.
            properties:
              observedGeneration:
                type: integer
                description: The latest `metadata.generation` that Batchyard has read.
              state:
                type: object
                description: Where the object stands.
                properties:
                  phase:
                    type: string
                    description: Such as `Pending`, `Running`, `Completed` or `Failed`.
                  reason:
                    type: string
                    description: Why it waits, ended or was refused, in one word.
                  message:
                    type: string
                    description: The same in a sentence.
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                type: array
                description: For `kubectl wait`. A job or a flow ends with `Completed` or `Failed`.
                items:
                  type: object
                  description: One fact about the object.
                  properties:
                    type:
                      type: string
                      description: The fact's name.
                    status:
                      type: string
                      description: '`True` or `False`.'
                    reason:
                      type: string
                      description: The cause, in one word.
                    message:
                      type: string
                      description: The cause, in a sentence.
                    lastTransitionTime:
                      type: string
                      description: When the status last changed.
                  x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobflows.batchyard.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: batchyard.io
  scope: Namespaced
  names:
    kind: JobFlow
    plural: jobflows
    singular: jobflow
    shortNames:
    - byflow
    categories:
    - batchyard
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      jsonPath: .status.state.phase
      type: string
    - name: Reason
      jsonPath: .status.state.reason
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    - name: Message
      jsonPath: .status.state.message
      type: string
      priority: 1
    schema:
      openAPIV3Schema:
        description: Jobs that run in the order of their dependencies. Deleting it aborts the flow.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to run.
            type: object
            properties:
              parameters:
                description: Each has a default, which is its value in this run.
                type: array
                items:
                  description: A value that the submitter gives, and that the manifest refers to as `${{ params.NAME }}`.
                  type: object
                  properties:
                    name:
                      description: Unique in the template or flow.
                      type: string
                    type:
                      description: If it is not written, the default's type, or `string`.
                      type: string
                      enum:
                      - string
                      - integer
                      - number
                      - boolean
                      - list
                      - ''
                    description:
                      description: Help for the submitter.
                      type: string
                    choices:
                      description: The only values that are allowed.
                      type: array
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                    default:
                      description: Without a default, a value must be given.
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              policies:
                description: At most one.
                type: array
                items:
                  description: Aborts the flow when a step has failed and has no retry left.
                  type: object
                  properties:
                    event:
                      description: The failure of a step.
                      type: string
                      enum:
                      - TaskFailed
                      - ''
                    action:
                      description: What is done to the flow.
                      type: string
                      enum:
                      - AbortJobFlow
                      - ''
                    maxRetry:
                      description: The retries of each step that sets none of its own.
                      type: integer
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              jobRetainPolicy:
                description: Whether the flow's jobs are kept or deleted once the flow has completed.
                type: string
                enum:
                - retain
                - delete
                - ''
              steps:
                description: In the order in which they were written.
                type: array
                items:
                  description: One job of a flow, or one for each item of a list. It has either `job` or `template`.
                  type: object
                  properties:
                    name:
                      description: Unique in the flow.
                      type: string
                    dependsOn:
                      description: The steps that must end first.
                      x-kubernetes-preserve-unknown-fields: true
                    when:
                      description: The outcome of those steps on which this one runs.
                      type: string
                      enum:
                      - success
                      - failure
                      - always
                      - ''
                    maxRetry:
                      description: How many times a failed job is submitted again.
                      type: integer
                    backoff:
                      description: The seconds before the first retry. The wait doubles with each further one.
                      x-kubernetes-preserve-unknown-fields: true
                    timeout:
                      description: The time limit of each attempt, in seconds.
                      x-kubernetes-preserve-unknown-fields: true
                    job:
                      description: A job's spec as written, since any of its fields may hold a reference.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    template:
                      description: The name of a JobTemplate in the flow's namespace.
                      type: string
                    parameters:
                      description: The values of the template's parameters.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    patch:
                      description: Under `jobSpec`, changes to merge into the template's spec.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    forEach:
                      description: 'The step runs a job for each item of a list, or of a sweep: a mapping with `array`, `grid` or both.'
                      x-kubernetes-preserve-unknown-fields: true
                    parallelism:
                      description: The most items that run at once.
                      type: integer
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              queue:
                description: The queue of each job that names none.
                type: string
              code:
                description: The code of each job that names none.
                type: object
                properties:
                  digest:
                    description: Identifies the snapshot.
                    type: string
                  commit:
                    description: The git commit that was checked out.
                    type: string
                  dirty:
                    description: Whether the folder differed from that commit.
                    type: boolean
                x-kubernetes-preserve-unknown-fields: true
              after:
                description: The flow starts once all of these have ended as it says, and is aborted if one cannot.
                type: array
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              mail:
                description: 'Mails the owner when the flow ends: in any way, or with `failure` only if it has not completed.'
                type: string
                enum:
                - end
                - failure
                - ''
              suspend:
                description: Whether the flow starts suspended. In a JobFlow object, changing it suspends or resumes the flow.
                type: boolean
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            description: What Batchyard has made of the object.
            properties:
              observedGeneration:
                type: integer
                description: The latest `metadata.generation` that Batchyard has read.
              state:
                type: object
                description: Where the object stands.
                properties:
                  phase:
                    type: string
                    description: Such as `Pending`, `Running`, `Completed` or `Failed`.
                  reason:
                    type: string
                    description: Why it waits, ended or was refused, in one word.
                  message:
                    type: string
                    description: The same in a sentence.
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                type: array
                description: For `kubectl wait`. A job or a flow ends with `Completed` or `Failed`.
                items:
                  type: object
                  description: One fact about the object.
                  properties:
                    type:
                      type: string
                      description: The fact's name.
                    status:
                      type: string
                      description: '`True` or `False`.'
                    reason:
                      type: string
                      description: The cause, in one word.
                    message:
                      type: string
                      description: The cause, in a sentence.
                    lastTransitionTime:
                      type: string
                      description: When the status last changed.
                  x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobtemplates.batchyard.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: batchyard.io
  scope: Namespaced
  names:
    kind: JobTemplate
    plural: jobtemplates
    singular: jobtemplate
    shortNames:
    - bytemplate
    categories:
    - batchyard
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      jsonPath: .status.state.phase
      type: string
    - name: Reason
      jsonPath: .status.state.reason
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    - name: Message
      jsonPath: .status.state.message
      type: string
      priority: 1
    schema:
      openAPIV3Schema:
        description: A job with parameters, which flows and users can run.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The job to make, and its parameters.
            type: object
            properties:
              parameters:
                description: The values that a submitter gives.
                type: array
                items:
                  description: A value that the submitter gives, and that the manifest refers to as `${{ params.NAME }}`.
                  type: object
                  properties:
                    name:
                      description: Unique in the template or flow.
                      type: string
                    type:
                      description: If it is not written, the default's type, or `string`.
                      type: string
                      enum:
                      - string
                      - integer
                      - number
                      - boolean
                      - list
                      - ''
                    description:
                      description: Help for the submitter.
                      type: string
                    choices:
                      description: The only values that are allowed.
                      type: array
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                    default:
                      description: Without a default, a value must be given.
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            description: What Batchyard has made of the object.
            properties:
              observedGeneration:
                type: integer
                description: The latest `metadata.generation` that Batchyard has read.
              state:
                type: object
                description: Where the object stands.
                properties:
                  phase:
                    type: string
                    description: Such as `Pending`, `Running`, `Completed` or `Failed`.
                  reason:
                    type: string
                    description: Why it waits, ended or was refused, in one word.
                  message:
                    type: string
                    description: The same in a sentence.
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                type: array
                description: For `kubectl wait`. A job or a flow ends with `Completed` or `Failed`.
                items:
                  type: object
                  description: One fact about the object.
                  properties:
                    type:
                      type: string
                      description: The fact's name.
                    status:
                      type: string
                      description: '`True` or `False`.'
                    reason:
                      type: string
                      description: The cause, in one word.
                    message:
                      type: string
                      description: The cause, in a sentence.
                    lastTransitionTime:
                      type: string
                      description: When the status last changed.
                  x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cronjobs.batchyard.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: batchyard.io
  scope: Namespaced
  names:
    kind: CronJob
    plural: cronjobs
    singular: cronjob
    shortNames:
    - bycron
    categories:
    - batchyard
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      jsonPath: .status.state.phase
      type: string
    - name: Schedule
      jsonPath: .spec.schedule
      type: string
    - name: Suspend
      jsonPath: .spec.suspend
      type: boolean
    - name: Last schedule
      jsonPath: .status.lastScheduleTime
      type: date
    - name: Reason
      jsonPath: .status.state.reason
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    - name: Message
      jsonPath: .status.state.message
      type: string
      priority: 1
    schema:
      openAPIV3Schema:
        description: Starts a job or a flow at set times.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to run, and when.
            type: object
            properties:
              schedule:
                description: The times, in cron's notation.
                type: string
              timeZone:
                description: The IANA time zone in which the schedule is read.
                type: string
              concurrencyPolicy:
                description: What to do if a run is due while an earlier one is unfinished.
                type: string
                enum:
                - Allow
                - Forbid
                - Replace
                - ''
              suspend:
                description: While true, no run starts on schedule.
                type: boolean
              successfulJobsHistoryLimit:
                description: How many completed runs are kept.
                type: integer
              failedJobsHistoryLimit:
                description: How many failed runs are kept.
                type: integer
              startingDeadlineSeconds:
                description: A run that is later than this is skipped.
                x-kubernetes-preserve-unknown-fields: true
              jobTemplate:
                description: The job to submit.
                type: object
                properties:
                  metadata:
                    description: The labels and annotations of each job.
                    type: object
                    properties:
                      labels:
                        description: Kubernetes labels. Absent if there are none.
                        type: object
                        additionalProperties:
                          type: string
                          nullable: true
                      annotations:
                        description: Kubernetes annotations. Absent if there are none.
                        type: object
                        additionalProperties:
                          type: string
                          nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    description: The spec of each job.
                    type: object
                    properties:
                      queue:
                        description: The queue whose quota the job uses.
                        type: string
                      minAvailable:
                        description: How many pods must start together, and must succeed. Below the sum of the tasks', it overrides them.
                        type: integer
                      maxRetry:
                        description: The most restarts by policies, after which the job fails.
                        type: integer
                      startTimeoutSeconds:
                        description: A pod that is kept from starting for so long, by a mistyped image for example, fails the job.
                        x-kubernetes-preserve-unknown-fields: true
                      preemptible:
                        description: Whether the job may be evicted to make room for another.
                        type: boolean
                      movable:
                        description: Whether the job may be evicted and restarted on other nodes, to consolidate free space.
                        type: boolean
                      policies:
                        description: What to do when pods fail, complete or are evicted. The first that matches applies.
                        type: array
                        items:
                          description: What to do when something happens to a job's pods. It has either `events` or `exitCode`.
                          type: object
                          properties:
                            events:
                              description: The events that trigger the action. `*` stands for any. A single one may be written as `event`.
                              type: array
                              items:
                                type: string
                                enum:
                                - PodFailed
                                - PodEvicted
                                - PodPending
                                - TaskCompleted
                                - TaskFailed
                                - Unknown
                                - JobUpdated
                                - '*'
                                - ''
                                nullable: true
                            exitCode:
                              description: The exit code of a failed pod that triggers the action.
                              type: integer
                            action:
                              description: What is done to the job, the task or the pod.
                              type: string
                              enum:
                              - RestartJob
                              - RestartTask
                              - RestartPod
                              - AbortJob
                              - TerminateJob
                              - CompleteJob
                              - ResumeJob
                              - RestartPartition
                              - ''
                            timeout:
                              description: The seconds for which the event must hold before the action is taken.
                              x-kubernetes-preserve-unknown-fields: true
                            maxRetry:
                              description: The most restarts by this policy, in place of the task's or the job's limit.
                              type: integer
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      plugins:
                        description: The arguments of each job plugin, such as `pytorch`, including the plugins that others imply.
                        type: object
                        additionalProperties:
                          type: array
                          items:
                            type: string
                            nullable: true
                          nullable: true
                      volumes:
                        description: The claims that all the job's pods mount.
                        type: array
                        items:
                          description: A claim that every regular container mounts. It has either `volumeClaimName` or `volumeClaim`.
                          type: object
                          properties:
                            mountPath:
                              description: Where the claim is mounted.
                              type: string
                            volumeClaimName:
                              description: The name of an existing claim. The job waits until there is one.
                              type: string
                            volumeClaim:
                              description: A Kubernetes PersistentVolumeClaimSpec, from which a claim is created for the job.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      tasks:
                        description: The groups of pods. There is at least one.
                        type: array
                        items:
                          description: A group of identical pods in a job.
                          type: object
                          properties:
                            name:
                              description: Unique in the job.
                              type: string
                            replicas:
                              description: The number of pods.
                              type: integer
                            minAvailable:
                              description: How many of the task's pods must start together, and must succeed.
                              type: integer
                            policies:
                              description: These are tried before the job's.
                              type: array
                              items:
                                description: What to do when something happens to a job's pods. It has either `events` or `exitCode`.
                                type: object
                                properties:
                                  events:
                                    description: The events that trigger the action. `*` stands for any. A single one may be written as `event`.
                                    type: array
                                    items:
                                      type: string
                                      enum:
                                      - PodFailed
                                      - PodEvicted
                                      - PodPending
                                      - TaskCompleted
                                      - TaskFailed
                                      - Unknown
                                      - JobUpdated
                                      - '*'
                                      - ''
                                      nullable: true
                                  exitCode:
                                    description: The exit code of a failed pod that triggers the action.
                                    type: integer
                                  action:
                                    description: What is done to the job, the task or the pod.
                                    type: string
                                    enum:
                                    - RestartJob
                                    - RestartTask
                                    - RestartPod
                                    - AbortJob
                                    - TerminateJob
                                    - CompleteJob
                                    - ResumeJob
                                    - RestartPartition
                                    - ''
                                  timeout:
                                    description: The seconds for which the event must hold before the action is taken.
                                    x-kubernetes-preserve-unknown-fields: true
                                  maxRetry:
                                    description: The most restarts by this policy, in place of the task's or the job's limit.
                                    type: integer
                                x-kubernetes-preserve-unknown-fields: true
                                nullable: true
                            template:
                              description: A Kubernetes PodTemplateSpec.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            topology:
                              description: Keeps the task's pods close together.
                              type: object
                              properties:
                                required:
                                  description: The level of which one domain must hold all the pods.
                                  type: string
                                preferred:
                                  description: The level of which one domain should hold all the pods, if there is room.
                                  type: string
                              x-kubernetes-preserve-unknown-fields: true
                            topologyPolicy:
                              description: The policy that a node's topology manager must have, for NUMA alignment.
                              type: string
                            failAfterRestarts:
                              description: The number of container restarts in the task that raises `TaskFailed`.
                              type: integer
                            maxRetry:
                              description: The most restarts by the task's policies, in place of the job's limit.
                              type: integer
                            dependsOn:
                              description: The tasks that must be ready first.
                              type: object
                              properties:
                                name:
                                  description: The names of those tasks.
                                  type: array
                                  items:
                                    type: string
                                    nullable: true
                                iteration:
                                  description: Whether all of them must be ready, or any one.
                                  type: string
                                  enum:
                                  - all
                                  - any
                                  - ''
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      topology:
                        description: Keeps all the job's pods close together.
                        type: object
                        properties:
                          required:
                            description: The level of which one domain must hold all the pods.
                            type: string
                          preferred:
                            description: The level of which one domain should hold all the pods, if there is room.
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      schedulerName:
                        description: Set if the job was written for Volcano. Its pods then get Volcano's labels too.
                        x-kubernetes-preserve-unknown-fields: true
                      priorityClassName:
                        description: One of Batchyard's priority classes. Without one, the default class applies, or priority 0.
                        type: string
                      activeDeadlineSeconds:
                        description: The time limit of each run, counted from the placement of its gang. It may be written as `4h`.
                        x-kubernetes-preserve-unknown-fields: true
                      ttlSecondsAfterFinished:
                        description: So long after the job ends, its pods and the claims that it created are deleted.
                        x-kubernetes-preserve-unknown-fields: true
                      after:
                        description: The job is queued once all of these have ended as it says, and is cancelled if one cannot.
                        type: array
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      gpuModels:
                        description: Names such as `A100`. All its pods that use GPUs run on one model that some name means.
                        type: array
                        items:
                          type: string
                          nullable: true
                      minSuccess:
                        description: The job completes as soon as so many pods have succeeded.
                        type: integer
                      configMaps:
                        description: The job's own ConfigMaps. In its pod templates, their names mean these and not the namespace's.
                        type: array
                        items:
                          description: A ConfigMap that is created for one job, and deleted when the job ends.
                          type: object
                          properties:
                            name:
                              description: What the job's pod templates call it. Its name in the cluster also holds the job's name and id.
                              type: string
                            data:
                              description: Text, by key.
                              type: object
                              additionalProperties:
                                type: string
                                nullable: true
                            binaryData:
                              description: Bytes in base64, by key.
                              type: object
                              additionalProperties:
                                type: string
                                nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      code:
                        description: The snapshot that is unpacked as every pod's working folder.
                        type: object
                        properties:
                          digest:
                            description: Identifies the snapshot.
                            type: string
                          commit:
                            description: The git commit that was checked out.
                            type: string
                          dirty:
                            description: Whether the folder differed from that commit.
                            type: boolean
                        x-kubernetes-preserve-unknown-fields: true
                      artifacts:
                        description: Files and folders that are kept when a pod ends. A relative path starts in the working folder.
                        type: array
                        items:
                          type: string
                          nullable: true
                      secrets:
                        description: Secrets that the job's owner has made with `batchyard secret`. Its containers get their variables.
                        type: array
                        items:
                          type: string
                          nullable: true
                      mail:
                        description: 'Mails the owner when the job ends: in any way, or with `failure` only if it has not completed.'
                        type: string
                        enum:
                        - end
                        - failure
                        - ''
                      suspend:
                        description: Whether the job is submitted suspended. In a Job object, changing it suspends or resumes the job.
                        type: boolean
                    x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
              flowTemplate:
                description: The flow to start.
                type: object
                properties:
                  metadata:
                    description: The labels and annotations of each flow.
                    type: object
                    properties:
                      labels:
                        description: Kubernetes labels. Absent if there are none.
                        type: object
                        additionalProperties:
                          type: string
                          nullable: true
                      annotations:
                        description: Kubernetes annotations. Absent if there are none.
                        type: object
                        additionalProperties:
                          type: string
                          nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    description: The spec of each flow.
                    type: object
                    properties:
                      parameters:
                        description: Each has a default, which is its value in this run.
                        type: array
                        items:
                          description: A value that the submitter gives, and that the manifest refers to as `${{ params.NAME }}`.
                          type: object
                          properties:
                            name:
                              description: Unique in the template or flow.
                              type: string
                            type:
                              description: If it is not written, the default's type, or `string`.
                              type: string
                              enum:
                              - string
                              - integer
                              - number
                              - boolean
                              - list
                              - ''
                            description:
                              description: Help for the submitter.
                              type: string
                            choices:
                              description: The only values that are allowed.
                              type: array
                              items:
                                x-kubernetes-preserve-unknown-fields: true
                                nullable: true
                            default:
                              description: Without a default, a value must be given.
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      policies:
                        description: At most one.
                        type: array
                        items:
                          description: Aborts the flow when a step has failed and has no retry left.
                          type: object
                          properties:
                            event:
                              description: The failure of a step.
                              type: string
                              enum:
                              - TaskFailed
                              - ''
                            action:
                              description: What is done to the flow.
                              type: string
                              enum:
                              - AbortJobFlow
                              - ''
                            maxRetry:
                              description: The retries of each step that sets none of its own.
                              type: integer
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      jobRetainPolicy:
                        description: Whether the flow's jobs are kept or deleted once the flow has completed.
                        type: string
                        enum:
                        - retain
                        - delete
                        - ''
                      steps:
                        description: In the order in which they were written.
                        type: array
                        items:
                          description: One job of a flow, or one for each item of a list. It has either `job` or `template`.
                          type: object
                          properties:
                            name:
                              description: Unique in the flow.
                              type: string
                            dependsOn:
                              description: The steps that must end first.
                              x-kubernetes-preserve-unknown-fields: true
                            when:
                              description: The outcome of those steps on which this one runs.
                              type: string
                              enum:
                              - success
                              - failure
                              - always
                              - ''
                            maxRetry:
                              description: How many times a failed job is submitted again.
                              type: integer
                            backoff:
                              description: The seconds before the first retry. The wait doubles with each further one.
                              x-kubernetes-preserve-unknown-fields: true
                            timeout:
                              description: The time limit of each attempt, in seconds.
                              x-kubernetes-preserve-unknown-fields: true
                            job:
                              description: A job's spec as written, since any of its fields may hold a reference.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            template:
                              description: The name of a JobTemplate in the flow's namespace.
                              type: string
                            parameters:
                              description: The values of the template's parameters.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            patch:
                              description: Under `jobSpec`, changes to merge into the template's spec.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            forEach:
                              description: 'The step runs a job for each item of a list, or of a sweep: a mapping with `array`, `grid` or both.'
                              x-kubernetes-preserve-unknown-fields: true
                            parallelism:
                              description: The most items that run at once.
                              type: integer
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      queue:
                        description: The queue of each job that names none.
                        type: string
                      code:
                        description: The code of each job that names none.
                        type: object
                        properties:
                          digest:
                            description: Identifies the snapshot.
                            type: string
                          commit:
                            description: The git commit that was checked out.
                            type: string
                          dirty:
                            description: Whether the folder differed from that commit.
                            type: boolean
                        x-kubernetes-preserve-unknown-fields: true
                      after:
                        description: The flow starts once all of these have ended as it says, and is aborted if one cannot.
                        type: array
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      mail:
                        description: 'Mails the owner when the flow ends: in any way, or with `failure` only if it has not completed.'
                        type: string
                        enum:
                        - end
                        - failure
                        - ''
                      suspend:
                        description: Whether the flow starts suspended. In a JobFlow object, changing it suspends or resumes the flow.
                        type: boolean
                    x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            description: What Batchyard has made of the object.
            properties:
              observedGeneration:
                type: integer
                description: The latest `metadata.generation` that Batchyard has read.
              state:
                type: object
                description: Where the object stands.
                properties:
                  phase:
                    type: string
                    description: Such as `Pending`, `Running`, `Completed` or `Failed`.
                  reason:
                    type: string
                    description: Why it waits, ended or was refused, in one word.
                  message:
                    type: string
                    description: The same in a sentence.
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                type: array
                description: For `kubectl wait`. A job or a flow ends with `Completed` or `Failed`.
                items:
                  type: object
                  description: One fact about the object.
                  properties:
                    type:
                      type: string
                      description: The fact's name.
                    status:
                      type: string
                      description: '`True` or `False`.'
                    reason:
                      type: string
                      description: The cause, in one word.
                    message:
                      type: string
                      description: The cause, in a sentence.
                    lastTransitionTime:
                      type: string
                      description: When the status last changed.
                  x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.batchyard.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: batchyard.io
  scope: Cluster
  names:
    kind: Queue
    plural: queues
    singular: queue
    shortNames:
    - byqueue
    categories:
    - batchyard
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      jsonPath: .status.state.phase
      type: string
    - name: Parent
      jsonPath: .spec.parent
      type: string
    - name: Reason
      jsonPath: .status.state.reason
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    - name: Message
      jsonPath: .status.state.message
      type: string
      priority: 1
    schema:
      openAPIV3Schema:
        description: A share of the cluster, and the rules for using it.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The queue's quota and rules.
            type: object
            properties:
              capability:
                description: A hard ceiling on the queue and all below it.
                type: object
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              guarantee:
                description: Reserved for the queue, and never lent.
                type: object
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              deserved:
                description: The queue's entitlement, which is lent while idle and reclaimed on demand. It may be `unlimited`.
                type: object
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              weight:
                description: 'The queue''s part of what is left over: one number, or one for each resource.'
                x-kubernetes-preserve-unknown-fields: true
              priority:
                description: A queue with a higher priority is served first from what is left over.
                type: integer
              reclaimable:
                description: Whether other queues may reclaim what this one has borrowed.
                type: boolean
              state:
                description: '`Open` or `Closed`. A closed queue and those below it take no new jobs and start none.'
                x-kubernetes-preserve-unknown-fields: true
              parent:
                description: The queue above this one.
                type: string
              access:
                description: Who may submit, and what jobs may use.
                type: object
                properties:
                  openToAll:
                    description: Whether every user may submit, without a role in the queue.
                    type: boolean
                  namespaces:
                    description: The namespaces in which jobs may run. `*` allows any.
                    type: array
                    items:
                      type: string
                      nullable: true
                  serviceAccounts:
                    description: The service accounts that pods may use. `*` allows any.
                    type: array
                    items:
                      type: string
                      nullable: true
                  secrets:
                    description: The Secrets of the namespace `default` that pods may use. `*` allows any.
                    type: array
                    items:
                      type: string
                      nullable: true
                  maxPriority:
                    description: The highest priority that a job may have.
                    type: integer
                  maxGracePeriod:
                    description: The longest termination grace period that a pod may have, in seconds.
                    x-kubernetes-preserve-unknown-fields: true
                  allow:
                    description: The privileges that pods may have, such as `hostPath`.
                    type: array
                    items:
                      type: string
                      nullable: true
                x-kubernetes-preserve-unknown-fields: true
              nodeSelector:
                description: The labels of the nodes that the queue may use.
                type: object
                additionalProperties:
                  type: string
                  nullable: true
              affinity:
                description: The node groups that the queue uses or avoids.
                type: object
                properties:
                  nodeGroupAffinity:
                    description: The groups to use.
                    type: object
                    properties:
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: The groups for which the rule must hold.
                        type: array
                        items:
                          type: string
                          nullable: true
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: The groups for which the rule should hold, if there is room.
                        type: array
                        items:
                          type: string
                          nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  nodeGroupAntiAffinity:
                    description: The groups to avoid.
                    type: object
                    properties:
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: The groups for which the rule must hold.
                        type: array
                        items:
                          type: string
                          nullable: true
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: The groups for which the rule should hold, if there is room.
                        type: array
                        items:
                          type: string
                          nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
              maxRunningJobs:
                description: Further jobs of the queue and those below it wait.
                type: integer
              maxRunningJobsPerUser:
                description: The same limit, for each user.
                type: integer
              maxWaitingJobs:
                description: Further submissions to the queue and those below it are refused.
                type: integer
              maxWaitingJobsPerUser:
                description: The same limit, for each user.
                type: integer
              minRuntime:
                description: The seconds for which a gang is safe from eviction after it starts. By default, the parent's.
                x-kubernetes-preserve-unknown-fields: true
              preemptMinRuntime:
                description: Overrides `minRuntime` for preemption within the queue.
                x-kubernetes-preserve-unknown-fields: true
              reclaimMinRuntime:
                description: Overrides `minRuntime` for reclaim by other queues.
                x-kubernetes-preserve-unknown-fields: true
              idleGpus:
                description: What becomes of jobs whose GPUs idle. By default, as in the parent.
                type: object
                properties:
                  warnAfter:
                    description: The idle seconds after which the job gets a warning. With 0, nothing is done.
                    x-kubernetes-preserve-unknown-fields: true
                  suspendAfter:
                    description: The idle seconds after which it is suspended.
                    x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
              budget:
                description: The hours that it may use in a day, week or month.
                type: object
                properties:
                  period:
                    description: '`day`, `week` or `month`. A week begins on Monday.'
                    x-kubernetes-preserve-unknown-fields: true
                  hours:
                    description: By resource name. For memory, `1Gi` is one GiB for an hour.
                    type: object
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                  hoursPerUser:
                    description: The same, for each user.
                    type: object
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                  timeZone:
                    description: The zone at whose midnight a period begins, such as `Europe/Oslo`. By default, UTC.
                    type: string
                  whenSpent:
                    description: With `UseIdle`, new jobs run on what is idle and are evicted first. By default they wait.
                    type: string
                    enum:
                    - Wait
                    - UseIdle
                    - ''
                x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            description: What Batchyard has made of the object.
            properties:
              observedGeneration:
                type: integer
                description: The latest `metadata.generation` that Batchyard has read.
              state:
                type: object
                description: Where the object stands.
                properties:
                  phase:
                    type: string
                    description: Such as `Pending`, `Running`, `Completed` or `Failed`.
                  reason:
                    type: string
                    description: Why it waits, ended or was refused, in one word.
                  message:
                    type: string
                    description: The same in a sentence.
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                type: array
                description: For `kubectl wait`. A job or a flow ends with `Completed` or `Failed`.
                items:
                  type: object
                  description: One fact about the object.
                  properties:
                    type:
                      type: string
                      description: The fact's name.
                    status:
                      type: string
                      description: '`True` or `False`.'
                    reason:
                      type: string
                      description: The cause, in one word.
                    message:
                      type: string
                      description: The cause, in a sentence.
                    lastTransitionTime:
                      type: string
                      description: When the status last changed.
                  x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: priorityclasses.batchyard.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: batchyard.io
  scope: Cluster
  names:
    kind: PriorityClass
    plural: priorityclasses
    singular: priorityclass
    shortNames:
    - bypriority
    categories:
    - batchyard
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      jsonPath: .status.state.phase
      type: string
    - name: Value
      jsonPath: .value
      type: integer
    - name: Default
      jsonPath: .globalDefault
      type: boolean
    - name: Reason
      jsonPath: .status.state.reason
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    - name: Message
      jsonPath: .status.state.message
      type: string
      priority: 1
    schema:
      openAPIV3Schema:
        description: A priority that Batchyard's jobs can ask for by name.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          value:
            description: The priority of the class's jobs. Higher goes first.
            type: integer
          globalDefault:
            description: Whether jobs that name no class get this one.
            type: boolean
          preemptionPolicy:
            description: With `Never`, the class's jobs evict no others.
            type: string
            enum:
            - PreemptLowerPriority
            - Never
            - ''
          description:
            description: What the class is for.
            type: string
          status:
            type: object
            description: What Batchyard has made of the object.
            properties:
              observedGeneration:
                type: integer
                description: The latest `metadata.generation` that Batchyard has read.
              state:
                type: object
                description: Where the object stands.
                properties:
                  phase:
                    type: string
                    description: Such as `Pending`, `Running`, `Completed` or `Failed`.
                  reason:
                    type: string
                    description: Why it waits, ended or was refused, in one word.
                  message:
                    type: string
                    description: The same in a sentence.
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                type: array
                description: For `kubectl wait`. A job or a flow ends with `Completed` or `Failed`.
                items:
                  type: object
                  description: One fact about the object.
                  properties:
                    type:
                      type: string
                      description: The fact's name.
                    status:
                      type: string
                      description: '`True` or `False`.'
                    reason:
                      type: string
                      description: The cause, in one word.
                    message:
                      type: string
                      description: The cause, in a sentence.
                    lastTransitionTime:
                      type: string
                      description: When the status last changed.
                  x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.batchyard.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: batchyard.io
  scope: Cluster
  names:
    kind: Reservation
    plural: reservations
    singular: reservation
    shortNames:
    - byreservation
    categories:
    - batchyard
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      jsonPath: .status.state.phase
      type: string
    - name: Queue
      jsonPath: .spec.queue
      type: string
    - name: Start
      jsonPath: .spec.start
      type: string
    - name: End
      jsonPath: .spec.end
      type: string
    - name: Reason
      jsonPath: .status.state.reason
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    - name: Message
      jsonPath: .status.state.message
      type: string
      priority: 1
    schema:
      openAPIV3Schema:
        description: Room for a queue from a start to an end or, with no queue, a maintenance window.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What is reserved, for whom and when.
            type: object
            properties:
              start:
                description: In RFC 3339, such as `2027-03-02T09:00:00+01:00`. In a simulation, also a length such as `1h`.
                x-kubernetes-preserve-unknown-fields: true
              end:
                description: Like `start`.
                x-kubernetes-preserve-unknown-fields: true
              queue:
                description: The queue that gets the room, with all below it.
                type: string
              resources:
                description: The room, by resource name. A device may name its model, as in `nvidia.com/gpu@NVIDIA-H100-PCIe`.
                type: object
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              nodeSelector:
                description: The labels of the nodes that the room may be on, or that are kept empty. By default, any.
                type: object
                additionalProperties:
                  type: string
                  nullable: true
              lend:
                description: Whether other queues may borrow what is unused while it lasts. By default they may.
                type: boolean
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            description: What Batchyard has made of the object.
            properties:
              observedGeneration:
                type: integer
                description: The latest `metadata.generation` that Batchyard has read.
              state:
                type: object
                description: Where the object stands.
                properties:
                  phase:
                    type: string
                    description: Such as `Pending`, `Running`, `Completed` or `Failed`.
                  reason:
                    type: string
                    description: Why it waits, ended or was refused, in one word.
                  message:
                    type: string
                    description: The same in a sentence.
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                type: array
                description: For `kubectl wait`. A job or a flow ends with `Completed` or `Failed`.
                items:
                  type: object
                  description: One fact about the object.
                  properties:
                    type:
                      type: string
                      description: The fact's name.
                    status:
                      type: string
                      description: '`True` or `False`.'
                    reason:
                      type: string
                      description: The cause, in one word.
                    message:
                      type: string
                      description: The cause, in a sentence.
                    lastTransitionTime:
                      type: string
                      description: When the status last changed.
                  x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-preserve-unknown-fields: true
