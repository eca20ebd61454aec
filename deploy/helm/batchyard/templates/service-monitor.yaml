{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "batchyard.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "batchyard.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /api/v1/metrics/
      interval: {{ .Values.monitoring.interval }}
      authorization:
        credentials: {name: {{ quote .Values.monitoring.tokenSecret }}, key: token}
{{- end }}
