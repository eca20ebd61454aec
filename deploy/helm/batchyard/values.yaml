# See docs/operators/install.md.

image:
  repository: batchyard
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names

# A Secret that you make before installing, with BATCHYARD_SECRET_KEY, BATCHYARD_DATABASE_URL and
# BATCHYARD_BROKER_URL. Any other key in it becomes a variable too.
existingSecret: batchyard

# The address that browsers use, such as https://yard.example.com
publicUrl: ""
# How many proxies stand in front. By default 1 with the Ingress, and 0 without.
proxies: null
# Further names whose pods Batchyard places, such as volcano. They need rbac.operators.
schedulerNames: []
# Serves Volcano's objects and pods once it has stopped, and grants the rights for that.
serveVolcano: false
volcanoNamespaces: [] # where to look for a running Volcano; by default everywhere
# Further settings from docs/reference/settings.md, such as BATCHYARD_LOG_RETENTION_DAYS: 90
env: {}
# The configuration file: see docs/reference/configuration.md.
config: {}

# Where the logs of ended pods are kept. By default the chart makes a ReadWriteMany claim, which outlives it.
logs:
  size: 50Gi
  storageClass: ""
  existingClaim: ""
  storage: {} # an entry of Django's STORAGES, in place of any claim

# Lets kubectl create Batchyard's jobs and queues. Neither false nor an uninstall deletes the definitions.
crds:
  install: true

# Shows waiting jobs to Cluster Autoscaler or Karpenter: see docs/operators/autoscaling.md.
autoscaling:
  mode: auto # or "on", or "off"
  maxPlaceholders: 500
  namespace: "" # RELEASE-placeholders. The chart makes it, and an uninstall deletes it.
# For any container that Batchyard adds. Plain busybox will do.
helperImage: busybox:1
# Holds users' own secrets. By default RELEASE-secrets. The chart makes it, and an uninstall leaves it.
secretNamespace: ""

# Mail when work ends: see docs/operators/mail.md. Put BATCHYARD_EMAIL_PASSWORD in existingSecret.
mail:
  host: ""
  port: null # by default the usual one for `security`
  security: starttls # or tls, or none
  user: ""
  from: "" # batchyard@ and the host of publicUrl

serviceAccount:
  create: true
  name: "" # the release's
  annotations: {}

rbac:
  create: true
  # Where jobs may run. They must exist. ["*"] means everywhere.
  jobNamespaces: [default]
  jobPlugins: true # Services, ConfigMaps, Secrets and NetworkPolicies in those namespaces
  exec: true # code, artifacts, and the commands exec and cp, in those namespaces
  portForward: true
  userSecrets: true # Secrets in those namespaces, and secretNamespace
  volumes: true
  devices: true # allocating DRA claims
  operators: true # placing other operators' pods
  podDetails: true # giving pods their job's priority class, and an event when they are evicted
  autoscaling: true # finding an autoscaler, and the placeholders' namespace
  releasePods: true # taking Batchyard's finalizer off pods in any namespace, and after an uninstall
  objects: null # serving the custom resources, as one installation in a cluster may. By default as crds.install.
  numa: false
  utilisation: false # writing readings on nodes
  volcano: false # marking Volcano's PodGroups, with volcano in schedulerNames
  volcanoObjects: false # the other rights that serveVolcano grants, without the setting

web:
  replicas: 2
  processes: 2 # each may hold 32 database connections
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 1Gi}

scheduler:
  replicas: 2 # one leads, and the others stand by
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 2Gi}

worker:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

migrations:
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# For all of Batchyard's own pods.
pods:
  annotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  securityContext:
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
  volumes: [] # such as a Secret with the database's certificate authority
  volumeMounts: []

service:
  type: ClusterIP
  port: 8470

ingress:
  enabled: false # for the host of publicUrl
  className: ""
  # Yours are added to these, which are for the two NGINX controllers. Give another controller the same limits.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: 128m # above BATCHYARD_CODE_CAP_MIB
    nginx.ingress.kubernetes.io/proxy-read-timeout: "86400" # a followed log is silent while its job is
    nginx.org/client-max-body-size: 128m
    nginx.org/proxy-read-timeout: 86400s
  tlsSecret: ""

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  labels: {} # that your Prometheus selects them by
  interval: 30s
  tokenSecret: batchyard-metrics # holds a token of the scope metrics, under the key `token`
  dashboard: false # a ConfigMap for Grafana's sidecar
  dashboardLabels: {grafana_dashboard: "1"}
