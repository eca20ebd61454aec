apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "batchyard.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
