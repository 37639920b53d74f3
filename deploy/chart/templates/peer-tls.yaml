{{- /* A certificate is issued if its Secret is missing, or is from another authority. */ -}}
{{- if not .Values.peerTLS.controlSecret }}
{{- $name := include "brig.fullname" . }}
{{- $authority := "" }}
{{- with (lookup "v1" "Secret" .Release.Namespace (printf "%s-peer-ca" $name)).data }}
{{- $authority = buildCustomCert (get . "tls.crt") (get . "tls.key") }}
{{- else }}
{{- $authority = genCAWithKey (printf "%s peers" $name) 10957 (genPrivateKey "ecdsa") }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "brig.metadata" (list . "peer-ca" "keys") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  tls.crt: {{ b64enc $authority.Cert }}
  tls.key: {{ b64enc $authority.Key }}
{{- range $role := list "control" "node" }}
{{- $data := (lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s-tls" $name $role)).data | default dict }}
{{- if ne (get $data "ca.crt") (b64enc $authority.Cert) }}
{{- $peer := printf "brig-%s" $role }}
{{- $issued := genSignedCertWithKey $peer nil (list $peer) 3652 $authority (genPrivateKey "ecdsa") }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "brig.metadata" (list $ (printf "%s-tls" $role) "keys") | nindent 2 }}
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
