{{/* Short enough for the longest ending that is added to it. */}}
{{- define "batchyard.name" -}}
{{- ternary .Release.Name (printf "%s-batchyard" .Release.Name) (contains "batchyard" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{/* For objects outside the release's namespace, where releases of one name would collide. */}}
{{- define "batchyard.clusterName" -}}
{{ .Release.Namespace }}:{{ include "batchyard.name" . }}
{{- end }}

{{- define "batchyard.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "batchyard.name" .) }}
{{- end }}

{{- define "batchyard.placeholderNamespace" -}}
{{ .Values.autoscaling.namespace | default (printf "%s-placeholders" (include "batchyard.name" . | replace "." "-" | trunc 50)) }}
{{- end }}

{{- define "batchyard.secretNamespace" -}}
{{ .Values.secretNamespace | default (printf "%s-secrets" (include "batchyard.name" . | replace "." "-" | trunc 50)) }}
{{- end }}

{{- define "batchyard.selector" -}}
app.kubernetes.io/name: batchyard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "batchyard.labels" -}}
{{ include "batchyard.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "batchyard.settingsWithAPlace" -}}
BATCHYARD_SECRET_KEY: it belongs in existingSecret
BATCHYARD_DATABASE_URL: it belongs in existingSecret
BATCHYARD_BROKER_URL: it belongs in existingSecret
BATCHYARD_PUBLIC_URL: use publicUrl
BATCHYARD_PROXIES: use proxies
BATCHYARD_SCHEDULER_NAMES: use schedulerNames
BATCHYARD_AUTOSCALING: use autoscaling.mode
BATCHYARD_MAX_PLACEHOLDERS: use autoscaling.maxPlaceholders
BATCHYARD_PLACEHOLDER_NAMESPACE: use autoscaling.namespace
BATCHYARD_HELPER_IMAGE: use helperImage
BATCHYARD_SECRET_NAMESPACE: use secretNamespace
BATCHYARD_EMAIL_HOST: use mail.host
BATCHYARD_EMAIL_PORT: use mail.port
BATCHYARD_EMAIL_SECURITY: use mail.security
BATCHYARD_EMAIL_USER: use mail.user
BATCHYARD_EMAIL_FROM: use mail.from
BATCHYARD_EMAIL_PASSWORD: it belongs in existingSecret
BATCHYARD_SERVE_VOLCANO: use serveVolcano
BATCHYARD_VOLCANO_NAMESPACES: use volcanoNamespaces
BATCHYARD_LOG_STORAGE: use logs.storage
BATCHYARD_CONFIG: use config
BATCHYARD_WEB_WORKERS: use web.processes
BATCHYARD_PRODUCTION: the chart sets it
BATCHYARD_CLUSTER: the chart sets it
BATCHYARD_STATE: the chart sets it
{{- end }}

{{/* The lines of a pod's spec that all our pods share. */}}
{{- define "batchyard.pod" -}}
# A Service named batchyard would otherwise add variables that look like settings.
enableServiceLinks: false
securityContext:
  {{- $fixed := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") "fsGroupChangePolicy" "OnRootMismatch" }}
  {{- merge (deepCopy (.Values.pods.securityContext | default dict)) $fixed | toYaml | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.pods.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.pods.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.pods.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* The same for containers. It ends with `env`, so that more variables can follow. */}}
{{- define "batchyard.container" -}}
{{- range $name, $place := include "batchyard.settingsWithAPlace" . | fromYaml }}
{{- if hasKey $.Values.env $name }}
{{- fail (printf "env.%s cannot be set: %s" $name $place) }}
{{- end }}
{{- end -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
envFrom:
  - secretRef: {name: {{ quote .Values.existingSecret }}}
env:
  - {name: BATCHYARD_PRODUCTION, value: "true"}
  - {name: BATCHYARD_CLUSTER, value: kubernetes}
  - {name: BATCHYARD_STATE, value: /var/lib/batchyard}
  - name: BATCHYARD_PROXIES
    value: {{ kindIs "invalid" .Values.proxies | ternary (ternary 1 0 .Values.ingress.enabled) .Values.proxies | quote }}
  {{- /* YAML reads a bare on or off as a boolean. */}}
  {{- $mode := .Values.autoscaling.mode }}
  - {name: BATCHYARD_AUTOSCALING, value: {{ get (dict "true" "on" "false" "off") (toString $mode) | default $mode | quote }}}
  - {name: BATCHYARD_MAX_PLACEHOLDERS, value: {{ quote .Values.autoscaling.maxPlaceholders }}}
  - {name: BATCHYARD_PLACEHOLDER_NAMESPACE, value: {{ include "batchyard.placeholderNamespace" . | quote }}}
  - {name: BATCHYARD_HELPER_IMAGE, value: {{ quote .Values.helperImage }}}
  - {name: BATCHYARD_SECRET_NAMESPACE, value: {{ include "batchyard.secretNamespace" . | quote }}}
  {{- if .Values.mail.host }}
  {{- range $key, $value := .Values.mail }}
  {{- if $value }}
  - {name: {{ printf "%s_EMAIL_%s" "BATCHYARD" (upper $key) }}, value: {{ quote $value }}}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- with .Values.publicUrl }}
  - {name: BATCHYARD_PUBLIC_URL, value: {{ quote . }}}
  {{- end }}
  {{- with .Values.schedulerNames }}
  - {name: BATCHYARD_SCHEDULER_NAMES, value: {{ join "," . | quote }}}
  {{- end }}
  {{- if .Values.serveVolcano }}
  - {name: BATCHYARD_SERVE_VOLCANO, value: "true"}
  {{- end }}
  {{- with .Values.volcanoNamespaces }}
  - {name: BATCHYARD_VOLCANO_NAMESPACES, value: {{ join "," . | quote }}}
  {{- end }}
  {{- with .Values.logs.storage }}
  - {name: BATCHYARD_LOG_STORAGE, value: {{ toJson . | quote }}}
  {{- end }}
  {{- range $name, $value := omit .Values.env "BATCHYARD_ALLOWED_HOSTS" }}
  - {name: {{ quote $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
  {{- end }}
{{- end }}

{{- define "batchyard.volumes" -}}
- {name: state, emptyDir: {}}
- {name: tmp, emptyDir: {}}
{{- range .Values.pods.volumes }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "batchyard.volumeMounts" -}}
- {name: state, mountPath: /var/lib/batchyard}
- {name: tmp, mountPath: /tmp}
{{- range .Values.pods.volumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}
