{{- range $part := list "web" "scheduler" "worker" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "batchyard.name" $ }}-{{ $part }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "batchyard.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  # While the database is down no pod is ready, and that must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "batchyard.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $part }}
{{- end }}
