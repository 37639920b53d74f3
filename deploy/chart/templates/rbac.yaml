{{- $name := include "brig.fullname" . }}
{{- $leaseVerbs := dict "control" (list "get" "list" "watch" "update" "delete") "node" (list "get" "create" "update") }}
{{- range $role, $verbs := $leaseVerbs }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "brig.metadata" (list $ $role $role) | nindent 2 }}
  {{- with (get $.Values $role).serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "brig.metadata" (list $ $role $role) | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: {{ toJson $verbs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "brig.metadata" (list $ $role $role) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-{{ $role }}, namespace: {{ quote $.Release.Namespace }}}
---
{{- end }}
{{- /* A node reads its Node to see a cordon. Releases in other namespaces may have the same name. */}}
{{- $clusterName := printf "%s:%s-node" .Release.Namespace $name | quote }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels:
    {{- include "brig.labels" (list . "node") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  labels:
    {{- include "brig.labels" (list . "node") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-node, namespace: {{ quote .Release.Namespace }}}
