apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "brig.metadata" (list . "" "settings") | nindent 2 }}
data:
  config.yaml: {{ .Values.settings | default dict | toYaml | quote }}
{{- with .Values.catalog.url }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "brig.metadata" (list $ "catalog" "settings") | nindent 2 }}
data:
  url: {{ b64enc . | quote }}
{{- end }}
{{- if .Values.snapshotStore.accessKeyId }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "brig.metadata" (list . "store" "settings") | nindent 2 }}
data:
  AWS_ACCESS_KEY_ID: {{ b64enc .Values.snapshotStore.accessKeyId | quote }}
  AWS_SECRET_ACCESS_KEY: {{ b64enc .Values.snapshotStore.secretAccessKey | quote }}
{{- end }}
