{{- /* Helm never upgrades what is in a chart's crds/ folder. The file is the output of `batchyard crds`. */}}
{{- if .Values.crds.install }}
{{ .Files.Get "files/crds.yaml" }}
{{- end }}
