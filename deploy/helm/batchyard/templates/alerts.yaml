{{- if .Values.monitoring.alerts }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "batchyard.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- $ours := printf `job="%s",namespace="%s"` (include "batchyard.name" .) .Release.Namespace }}
  {{- .Files.Get "files/alerts.yaml" | replace `job="batchyard"` $ours | nindent 2 }}
{{- end }}
