{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "brig.metadata" (list . "node" "node") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "brig.selector" (list . "node") | nindent 4 }}
  ports:
    - {name: http, port: 7070, targetPort: http}
{{- range $role := list "control" "node" }}
{{- $metadata := include "brig.metadata" (list $ $role $role) | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge $metadata (dict "labels" $.Values.serviceMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "brig.selector" (list $ $role) | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $.Values.serviceMonitor.interval }}
      {{- if eq $role "control" }}
      authorization:
        credentials: {name: {{ include "brig.keysSecret" $ | quote }}, key: admin.key}
      {{- end }}
{{- end }}
{{- end }}
