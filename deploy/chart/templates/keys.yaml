{{- /* Made once. Stored secrets and snapshots are of no use without them, so they outlive the release. */ -}}
{{- if not .Values.keys.existingSecret }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "brig.keysSecret" .)).data }}
{{- if not $data }}
{{- $authority := genCAWithKey (printf "brig egress gateway %s" (randAlphaNum 8)) 10957 (genPrivateKey "ecdsa") }}
{{- $data = dict
  "admin.key" (randBytes 32 | sha256sum | trunc 40 | printf "e2b_%s" | b64enc)
  "secrets.key" (randBytes 32 | sha256sum | b64enc)
  "authority.pem" (print $authority.Cert $authority.Key | b64enc) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "brig.metadata" (list . "keys" "keys") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
