apiVersion: v1
kind: Service
metadata:
  name: {{ include "batchyard.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
  selector:
    {{- include "batchyard.selector" . | nindent 4 }}
    app.kubernetes.io/component: web
