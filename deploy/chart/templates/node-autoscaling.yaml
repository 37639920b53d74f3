{{- /*
A cluster's autoscaler sees neither sandboxes nor DaemonSets. It does add a host for a pod
that fits nowhere, and keeps a host whose pod can't move. No two placeholders share a host.
*/ -}}
{{- if .Values.node.autoscaling.enabled }}
{{- $placeholder := list . "placeholder" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "brig.metadata" (list . "placeholder" "placeholder") | nindent 2 }}
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  selector:
    matchLabels:
      {{- include "brig.selector" $placeholder | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "brig.labels" $placeholder | nindent 8 }}
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        karpenter.sh/do-not-disrupt: "true"
    spec:
      automountServiceAccountToken: false
      {{- include "brig.placement" (list . "node") | nindent 6 }}
      affinity:
        {{- with (.Values.node.affinity | default dict).nodeAffinity }}
        nodeAffinity:
          {{- toYaml . | nindent 10 }}
        {{- end }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "brig.selector" $placeholder | nindent 18 }}
      terminationGracePeriodSeconds: 1
      securityContext:
        {{- include "brig.unprivilegedPod" . | nindent 8 }}
      containers:
        - name: placeholder
          {{- include "brig.image" . | nindent 10 }}
          command: [sleep, infinity]
          securityContext:
            {{- include "brig.unprivilegedContainer" . | nindent 12 }}
          resources:
            requests: {cpu: 1m, memory: 8Mi}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "brig.metadata" (list . "placeholder" "placeholder") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "brig.fullname" . }}-placeholder}
  minReplicas: {{ .Values.node.autoscaling.minNodes }}
  maxReplicas: {{ .Values.node.autoscaling.maxNodes }}
  metrics:
    - type: External
      external:
        metric:
          name: brig_cluster_load_ratio
          selector:
            matchLabels: {service: {{ include "brig.fullname" . }}}
        target: {type: Value, value: {{ mul .Values.node.autoscaling.loadPercent 10 }}m}
  behavior:
    # Removing a host moves its sandboxes, so it is done slowly.
    scaleDown:
      selectPolicy: {{ ternary "Max" "Disabled" .Values.node.autoscaling.scaleDown }}
      stabilizationWindowSeconds: 900
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
{{- end }}
