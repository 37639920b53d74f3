{{/* It leaves room for the longest suffix within 63 characters. */}}
{{- define "brig.fullname" -}}
{{- $name := contains "brig" .Release.Name | ternary .Release.Name (printf "%s-brig" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "brig.selector" -}}
app.kubernetes.io/name: brig
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "brig.labels" -}}
{{- $ := first . -}}
{{ include "brig.selector" . }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes (list $ SUFFIX COMPONENT). An empty suffix gives the release's full name. */}}
{{- define "brig.metadata" -}}
{{- $ := first . -}}
name: {{ list (include "brig.fullname" $) (index . 1) | compact | join "-" }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "brig.labels" (list $ (last .)) | nindent 2 }}
{{- end }}

{{- define "brig.keysSecret" -}}
{{ .Values.keys.existingSecret | default (printf "%s-keys" (include "brig.fullname" .)) }}
{{- end }}

{{/* The host of settings.domain, which may have a scheme and a port. */}}
{{- define "brig.domain" -}}
{{ regexReplaceAll "^https?://|(:[0-9]+)?/?$" (.Values.settings.domain | default "" | lower) "" }}
{{- end }}
