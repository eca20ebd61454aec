{{- /* Placeholders have a namespace of their own, so no job's ResourceQuota counts them, and an uninstall deletes them. */}}
{{- if and .Values.rbac.create .Values.rbac.autoscaling }}
{{- $namespace := include "batchyard.placeholderNamespace" . }}
{{- if or (eq $namespace .Release.Namespace) (has $namespace .Values.rbac.jobNamespaces) }}
{{- fail "autoscaling.namespace must be used for nothing else, since an uninstall deletes it" }}
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "batchyard.clusterName" . }}:placeholders
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "batchyard.clusterName" . }}:placeholders
  namespace: {{ quote $namespace }}
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "batchyard.clusterName" . }}:placeholders
subjects:
  - kind: ServiceAccount
    name: {{ include "batchyard.serviceAccount" . | quote }}
    namespace: {{ quote .Release.Namespace }}
{{- end }}
