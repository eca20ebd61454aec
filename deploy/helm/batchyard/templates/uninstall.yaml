{{- define "batchyard.uninstallHook" -}}
labels:
  {{- include "batchyard.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- /*
Takes the finalizer off the pods that run on after an uninstall. It runs once the scheduler has lost its rights,
so that no new pod can follow, and therefore needs an account of its own.
*/}}
{{- if and .Values.rbac.create .Values.rbac.releasePods }}
{{- $name := printf "%s-uninstall" (include "batchyard.name" .) }}
{{- $role := printf "%s:uninstall" (include "batchyard.clusterName" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  {{- include "batchyard.uninstallHook" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  {{- include "batchyard.uninstallHook" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  {{- include "batchyard.uninstallHook" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ quote .Release.Namespace }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  {{- include "batchyard.uninstallHook" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "batchyard.labels" . | nindent 8 }}
        app.kubernetes.io/component: uninstall
      {{- with .Values.pods.annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "batchyard.pod" . | nindent 6 }}
      containers:
        - name: uninstall
          args: [manage, release_pods, --wait, "120"]
          {{- include "batchyard.container" . | nindent 10 }}
          resources: {{ toJson .Values.migrations.resources }}
          volumeMounts:
            {{- include "batchyard.volumeMounts" . | nindent 12 }}
      volumes:
        {{- include "batchyard.volumes" . | nindent 8 }}
{{- end }}
