{{/* What the two roles' pods share. Each template takes (list $ ROLE), unless it says otherwise. */}}

{{/* Takes $. */}}
{{- define "brig.image" -}}
image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "brig.podMetadata" -}}
{{- $ := first . -}}
labels:
  {{- include "brig.labels" . | nindent 2 }}
annotations:
  {{- /* The server reads these once, so a change must replace the pod. */}}
  checksum/settings: {{ list $.Values.settings $.Values.catalog (eq (last .) "node" | ternary $.Values.snapshotStore "") | toJson | sha256sum }}
  {{- with (get $.Values (last .)).podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Where a role's pods run, and how they pull. */}}
{{- define "brig.placement" -}}
{{- $ := first . -}}
{{- $role := get $.Values (last .) -}}
{{- /* Kubernetes would give a Service named brig variables that start with BRIG_. */ -}}
enableServiceLinks: false
nodeSelector:
  {{- merge (dict) ($role.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- with $role.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $role.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes $. */}}
{{- define "brig.unprivilegedPod" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
fsGroup: 65532
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes $. */}}
{{- define "brig.unprivilegedContainer" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "brig.args" -}}
- serve
- --role={{ last . }}
- --cluster-name={{ include "brig.fullname" (first .) }}
- --listen=:7070
- --config=/etc/brig/config.yaml
- --secrets-key=/etc/brig/secrets.key
- --peer-ca=/etc/brig/ca.crt
- --peer-cert=/etc/brig/tls.crt
- --peer-key=/etc/brig/tls.key
{{- end }}

{{- define "brig.env" -}}
{{- $ := first . -}}
- name: BRIG_CATALOG
  valueFrom:
    secretKeyRef:
      name: {{ $.Values.catalog.existingSecret | default (printf "%s-catalog" (include "brig.fullname" $)) | quote }}
      key: url
{{- with (get $.Values (last .)).env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* /etc/brig holds only the keys that the role needs. */}}
{{- define "brig.volumes" -}}
{{- $ := first . -}}
{{- $role := last . -}}
- name: config
  projected:
    defaultMode: 288 # 0440
    sources:
      - configMap:
          name: {{ include "brig.fullname" $ }}
      - secret:
          name: {{ get $.Values.peerTLS (printf "%sSecret" $role) | default (printf "%s-%s-tls" (include "brig.fullname" $) $role) | quote }}
          items:
            - {key: ca.crt, path: ca.crt}
            - {key: tls.crt, path: tls.crt}
            - {key: tls.key, path: tls.key}
      - secret:
          name: {{ include "brig.keysSecret" $ | quote }}
          items:
            - {key: secrets.key, path: secrets.key}
            {{- if eq $role "node" }}
            - {key: authority.pem, path: authority.pem}
            {{- end }}
      {{- if and (eq $role "node") $.Values.snapshotStore.encryptionSecret }}
      - secret:
          name: {{ quote $.Values.snapshotStore.encryptionSecret }}
          items:
            - {key: snapshot.key, path: snapshot.key}
      {{- end }}
{{- with (get $.Values $role).volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "brig.volumeMounts" -}}
- {name: config, mountPath: /etc/brig, readOnly: true}
{{- with (get (first .).Values (last .)).volumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}
