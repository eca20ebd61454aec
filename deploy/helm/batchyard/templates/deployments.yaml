{{- $name := include "batchyard.name" . }}
{{- range $part := list "web" "scheduler" "worker" }}
{{- $own := get $.Values $part }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $part }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "batchyard.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $part }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "batchyard.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $part }}
  template:
    metadata:
      labels:
        {{- include "batchyard.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $part }}
      annotations:
        # The file is read at start, so a change must replace the pods.
        batchyard.io/config-checksum: {{ toJson $.Values.config | sha256sum | quote }}
        {{- with $.Values.pods.annotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "batchyard.serviceAccount" $ | quote }}
      terminationGracePeriodSeconds: 60
      {{- include "batchyard.pod" $ | nindent 6 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "batchyard.selector" $ | nindent 20 }}
                    app.kubernetes.io/component: {{ $part }}
      containers:
        - name: {{ $part }}
          args: [serve, {{ $part }}, {{ eq $part "web" | ternary "--bind" "--health" }}, "0.0.0.0:8470"]
          {{- include "batchyard.container" $ | nindent 10 }}
            - {name: BATCHYARD_CONFIG, value: /etc/batchyard/config.yaml}
          {{- if eq $part "web" }}
            - {name: BATCHYARD_WEB_WORKERS, value: {{ quote $own.processes }}}
            # Prometheus asks each pod by its address.
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - name: BATCHYARD_ALLOWED_HOSTS
              {{- $service := printf "%s.%s" $name $.Release.Namespace }}
              {{- $hosts := list "$(POD_IP)" "127.0.0.1" "localhost" $name $service (print $service ".svc") (print $service ".svc.cluster.local") }}
              value: {{ append $hosts (get $.Values.env "BATCHYARD_ALLOWED_HOSTS") | join " " | trim | quote }}
          lifecycle:
            preStop: # requests keep coming until every proxy has heard that the pod is going
              exec: {command: [sleep, "5"]}
          {{- end }}
          ports:
            - {name: http, containerPort: 8470}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 8
          resources: {{ toJson $own.resources }}
          volumeMounts:
            {{- include "batchyard.volumeMounts" $ | nindent 12 }}
            - {name: config, mountPath: /etc/batchyard, readOnly: true}
            {{- if not $.Values.logs.storage }}
            - {name: logs, mountPath: /var/lib/batchyard/logs}
            {{- end }}
      volumes:
        {{- include "batchyard.volumes" $ | nindent 8 }}
        - {name: config, configMap: {name: {{ $name }}}}
        {{- if not $.Values.logs.storage }}
        - name: logs
          persistentVolumeClaim: {claimName: {{ $.Values.logs.existingClaim | default (print $name "-logs") | quote }}}
        {{- end }}
{{- end }}
