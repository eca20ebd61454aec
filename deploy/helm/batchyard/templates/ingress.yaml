{{- if .Values.ingress.enabled }}
{{- $address := required "ingress.enabled needs publicUrl, such as https://yard.example.com" .Values.publicUrl }}
{{- $host := (urlParse $address).host | splitList ":" | first }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "batchyard.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "batchyard.labels" . | nindent 4 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "batchyard.name" . }}
                port: {name: http}
{{- end }}
