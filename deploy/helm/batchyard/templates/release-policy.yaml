{{- /* Holds the cluster-wide right of rbac.releasePods to its purpose. Such policies came with Kubernetes 1.30. */}}
{{- if and .Values.rbac.create .Values.rbac.releasePods (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
{{- $name := printf "%s.%s.release-pods" .Release.Namespace (include "batchyard.name" .) }}
{{- $user := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "batchyard.serviceAccount" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: by-batchyard
      expression: {{ printf "request.userInfo.username == %q" $user | quote }}
  variables:
    - name: inJobNamespace
      expression: authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed()
    - name: onlyReleases
      expression: >-
        'batchyard.io/outcome' in oldObject.metadata.?finalizers.orValue([])
        && object.metadata.?finalizers.orValue([]) == oldObject.metadata.finalizers.filter(each, each != 'batchyard.io/outcome')
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && object.status == oldObject.status
  validations:
    - expression: variables.inJobNamespace || variables.onlyReleases
      message: outside its job namespaces, Batchyard may only take its own finalizer off a pod
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
