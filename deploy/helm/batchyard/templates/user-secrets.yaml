{{- /* Users' secrets have a namespace of their own, so that no team's rights reach them. Like the database, it outlives an uninstall. */}}
{{- if and .Values.rbac.create .Values.rbac.userSecrets }}
{{- $namespace := include "batchyard.secretNamespace" . }}
{{- if or (eq $namespace .Release.Namespace) (eq $namespace (include "batchyard.placeholderNamespace" .)) (has $namespace .Values.rbac.jobNamespaces) }}
{{- fail "secretNamespace must hold nothing but users' secrets" }}
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "batchyard.clusterName" . }}:secrets
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create, get, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "batchyard.clusterName" . }}:secrets
  namespace: {{ quote $namespace }}
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "batchyard.clusterName" . }}:secrets
subjects:
  - kind: ServiceAccount
    name: {{ include "batchyard.serviceAccount" . | quote }}
    namespace: {{ quote .Release.Namespace }}
{{- end }}
