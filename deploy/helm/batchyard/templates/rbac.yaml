{{- /* A test holds these rules equal to platform/batchyard/cluster/kubernetes/rbac.py. */}}
{{- if .Values.rbac.create }}
{{- $name := include "batchyard.clusterName" . }}
{{- $rbac := .Values.rbac }}
{{- if and .Values.schedulerNames (not $rbac.operators) }}
{{- fail "schedulerNames needs rbac.operators=true" }}
{{- end }}
{{- if and .Values.serveVolcano (not $rbac.operators) }}
{{- fail "serveVolcano needs rbac.operators=true" }}
{{- end }}
{{- if and (has "volcano" .Values.schedulerNames) (not (or $rbac.volcano .Values.serveVolcano)) }}
{{- fail "volcano in schedulerNames needs rbac.volcano=true" }}
{{- end }}
{{- if and .Values.env.BATCHYARD_PROMETHEUS_URL (not $rbac.utilisation) }}
{{- fail "env.BATCHYARD_PROMETHEUS_URL needs rbac.utilisation=true" }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods, events, namespaces], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  # Its id tells one cluster from another.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  {{- if $rbac.volumes }}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- end }}
  {{- if $rbac.devices }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/binding], verbs: [update]}
  {{- end }}
  {{- if $rbac.podDetails }}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  {{- end }}
  {{- if ternary .Values.crds.install $rbac.objects (kindIs "invalid" $rbac.objects) }}
  - apiGroups: [batchyard.io]
    resources: [jobs, jobflows, jobtemplates, cronjobs, queues, priorityclasses, reservations]
    verbs: [list, watch]
  - apiGroups: [batchyard.io]
    resources: [jobs/status, jobflows/status, jobtemplates/status, cronjobs/status, queues/status, priorityclasses/status, reservations/status]
    verbs: [patch]
  # To tell the deletion of an object from the removal of its CRD.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - jobs.batchyard.io
      - jobflows.batchyard.io
      - jobtemplates.batchyard.io
      - cronjobs.batchyard.io
      - queues.batchyard.io
      - priorityclasses.batchyard.io
      - reservations.batchyard.io
    verbs: [get]
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
  {{- if $rbac.autoscaling }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list]}
  {{- end }}
  {{- if $rbac.releasePods }}
  # For taking our finalizer off where our RoleBinding has gone. release-policy.yaml allows nothing else.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- end }}
  {{- if $rbac.numa }}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
  {{- end }}
  {{- if $rbac.utilisation }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  {{- if $rbac.operators }}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [list, watch]}
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mxjobs, mpijobs]
    verbs: [list, watch]
  - apiGroups: [scheduling.volcano.sh, scheduling.run.ai, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  {{- end }}
  {{- if or $rbac.volcano .Values.serveVolcano }}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, podgroups/status], verbs: [patch]}
  {{- end }}
  {{- if or $rbac.volcanoObjects .Values.serveVolcano }}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [batch.volcano.sh], resources: [cronjobs], verbs: [list, watch]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs/status, cronjobs/status], verbs: [patch]}
  - {apiGroups: [flow.volcano.sh], resources: [jobflows, jobtemplates], verbs: [list, watch]}
  - {apiGroups: [flow.volcano.sh], resources: [jobflows/status, jobtemplates/status], verbs: [patch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues/status], verbs: [patch]}
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [list, watch, delete]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - jobs.batch.volcano.sh
      - cronjobs.batch.volcano.sh
      - jobflows.flow.volcano.sh
      - jobtemplates.flow.volcano.sh
      - queues.scheduling.volcano.sh
      - commands.bus.volcano.sh
    verbs: [get]
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # To tell whether Volcano's controller still runs.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [vc-controller-manager], verbs: [list]}
  {{- end }}
---
# This one is bound only in the jobs' namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}:jobs
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, patch, delete]}
  - {apiGroups: [""], resources: [pods/binding, pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods/log, persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
  {{- if $rbac.jobPlugins }}
  - {apiGroups: [""], resources: [services, configmaps, secrets], verbs: [create, get, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, get, patch, delete]}
  {{- end }}
  {{- if $rbac.exec }}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  {{- end }}
  {{- if $rbac.portForward }}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  {{- end }}
  {{- if $rbac.userSecrets }}
  - {apiGroups: [""], resources: [secrets], verbs: [create, get, patch, delete]}
  {{- end }}
  {{- if $rbac.volumes }}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, patch, delete]}
  {{- end }}
  {{- if $rbac.devices }}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, get, patch, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [update]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get]}
  {{- end }}
  {{- if or $rbac.operators $rbac.podDetails }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
  {{- if $rbac.operators }}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- end }}
  {{- if or $rbac.volcanoObjects .Values.serveVolcano }}
  # For ttlSecondsAfterFinished.
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [delete]}
  {{- end }}
{{- range $role, $namespaces := dict $name (list "*") (print $name ":jobs") $rbac.jobNamespaces }}
{{- range $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ eq . "*" | ternary "ClusterRoleBinding" "RoleBinding" }}
metadata:
  name: {{ $role }}
  {{- if ne . "*" }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "batchyard.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role }}
subjects:
  - kind: ServiceAccount
    name: {{ include "batchyard.serviceAccount" $ | quote }}
    namespace: {{ quote $.Release.Namespace }}
{{- end }}
{{- end }}
{{- end }}
