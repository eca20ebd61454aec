# The chart's values with every option in use.
image: {repository: team/batchyard, tag: "7", pullPolicy: Always, pullSecrets: [pull]}
existingSecret: settings
publicUrl: https://yard.example.com:8443
proxies: 2
schedulerNames: [volcano, kai-scheduler]
serveVolcano: true
volcanoNamespaces: [volcano-system]
env:
  BATCHYARD_ALLOWED_HOSTS: other.example.com
  BATCHYARD_LOG_RETENTION_DAYS: 90
  BATCHYARD_PROMETHEUS_URL: http://127.0.0.1:9090
  BATCHYARD_OIDC_GROUP_MAP: {theirs: ours}
config: {reserveAfter: 10s, disabledPlugins: [drf]}
logs:
  storage: {BACKEND: django.core.files.storage.FileSystemStorage, OPTIONS: {location: /shared/logs}}
serviceAccount: {name: yard, annotations: {example.com/role: yard}}
rbac: {jobNamespaces: [default, kube-public], numa: true, utilisation: true, volcano: true}
web: {replicas: 3, processes: 4}
pods:
  annotations: {example.com/note: "1"}
  nodeSelector: {pool: system}
  tolerations: [{key: system, operator: Exists}]
  priorityClassName: system-cluster-critical
  volumes: [{name: shared, persistentVolumeClaim: {claimName: shared}}]
  volumeMounts: [{name: shared, mountPath: /shared}]
service: {type: NodePort, port: 80}
ingress: {enabled: true, className: front, annotations: {example.com/buffering: "off"}, tlsSecret: yard-tls}
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}
autoscaling: {mode: on, maxPlaceholders: 2000, namespace: demand}
mail: {host: smtp.example.com, port: 2525, from: Yard <yard@example.com>}
