# On a first install it runs before anything else of the chart exists, so it uses none of it.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "batchyard.name" . }}-migrate
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "batchyard.labels" . | nindent 8 }}
        app.kubernetes.io/component: migrate
      {{- with .Values.pods.annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "batchyard.pod" . | nindent 6 }}
      containers:
        - name: migrate
          args: [manage, migrate]
          {{- include "batchyard.container" . | nindent 10 }}
          resources: {{ toJson .Values.migrations.resources }}
          volumeMounts:
            {{- include "batchyard.volumeMounts" . | nindent 12 }}
      volumes:
        {{- include "batchyard.volumes" . | nindent 8 }}
