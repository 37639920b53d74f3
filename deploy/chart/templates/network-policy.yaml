{{- /* Egress is left open: sandboxes' traffic leaves from the node's pod, under brig's own policy. */ -}}
{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "brig.metadata" (list . "control" "control") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "brig.selector" (list . "control") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7070}]
      {{- with .Values.networkPolicy.apiFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "brig.metadata" (list . "node" "node") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "brig.selector" (list . "node") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7071}]
      from:
        {{- range list "control" "node" }}
        - podSelector:
            matchLabels:
              {{- include "brig.selector" (list $ .) | nindent 14 }}
        {{- end }}
    {{- with .Values.networkPolicy.nodeMetricsFrom }}
    - ports: [{port: 7070}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
