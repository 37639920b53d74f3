{{- $role := list . "control" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "brig.metadata" (list . "control" "control") | nindent 2 }}
spec:
  {{- if not .Values.control.autoscaling.enabled }}
  replicas: {{ .Values.control.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "brig.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "brig.podMetadata" $role | nindent 6 }}
    spec:
      serviceAccountName: {{ include "brig.fullname" . }}-control
      {{- include "brig.placement" $role | nindent 6 }}
      {{- with .Values.control.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "brig.selector" $role | nindent 14 }}
        {{- end }}
      terminationGracePeriodSeconds: 45
      securityContext:
        {{- include "brig.unprivilegedPod" . | nindent 8 }}
      containers:
        - name: brig
          {{- include "brig.image" . | nindent 10 }}
          args:
            {{- include "brig.args" $role | nindent 12 }}
          env:
            - name: BRIG_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ include "brig.keysSecret" . | quote }}, key: admin.key}
            {{- include "brig.env" $role | nindent 12 }}
          ports:
            - {name: http, containerPort: 7070}
          # Not /readyz: a full cluster must still answer for the sandboxes that it has.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # The Service stops sending requests before the server stops taking them.
            preStop:
              sleep: {seconds: 5}
          securityContext:
            {{- include "brig.unprivilegedContainer" . | nindent 12 }}
          resources:
            {{- toYaml .Values.control.resources | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- include "brig.volumeMounts" $role | nindent 12 }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- include "brig.volumes" $role | nindent 8 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "brig.metadata" (list . "control" "control") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "brig.selector" $role | nindent 6 }}
