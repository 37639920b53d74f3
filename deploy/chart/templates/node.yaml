{{- $role := list . "node" }}
{{- $store := .Values.snapshotStore }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "brig.metadata" (list . "node" "node") | nindent 2 }}
spec:
  # No surge: one server at a time holds a data directory.
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.node.maxUnavailable }}
      maxSurge: 0
  selector:
    matchLabels:
      {{- include "brig.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "brig.podMetadata" $role | nindent 6 }}
    spec:
      serviceAccountName: {{ include "brig.fullname" . }}-node
      {{- include "brig.placement" $role | nindent 6 }}
      {{- with .Values.node.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      # In a PID namespace of the pod's own, sandboxes would end with it.
      hostPID: true
      terminationGracePeriodSeconds: {{ int .Values.node.terminationGracePeriodSeconds }}
      containers:
        - name: brig
          {{- include "brig.image" . | nindent 10 }}
          # The runtimes' programs and devices are kept in the data directory, which some hosts mount noexec
          # or nodev. A bind remount changes the flags of this container's mount alone, and is not propagated.
          command:
            - /bin/sh
            - -c
            - |
              if findmnt --noheadings --output VFS-OPTIONS --mountpoint "$0" | grep -Eqw 'noexec|nodev'; then
                mount -o remount,bind,exec,dev "$0"
              fi
              exec brig "$@"
            - {{ .Values.node.dataDir }}
          args:
            {{- include "brig.args" $role | nindent 12 }}
            - --peer-listen=:7071
            - --data-dir={{ .Values.node.dataDir }}
            - --egress-authority=/etc/brig/authority.pem
            - --on-stop={{ .Values.node.onStop }}
            - {{ printf "--snapshot-store=%s" $store.url | replace "$" "$$" | quote }}
            {{- if $store.encryptionSecret }}
            - --snapshot-key-file=/etc/brig/snapshot.key
            {{- end }}
          env:
            - name: BRIG_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: BRIG_PEER_ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- include "brig.env" $role | nindent 12 }}
          {{- if or $store.existingSecret $store.accessKeyId }}
          envFrom:
            - secretRef:
                name: {{ $store.existingSecret | default (printf "%s-store" (include "brig.fullname" .)) | quote }}
          {{- end }}
          ports:
            - {name: http, containerPort: 7070}
            - {name: peer, containerPort: 7071}
          # Not /readyz: a full or drained node must not hold up an upgrade.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: {{ div .Values.node.startupSeconds 2 }}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 12
          securityContext:
            privileged: true
            runAsUser: 0
            runAsGroup: 0
          resources:
            {{- toYaml .Values.node.resources | nindent 12 }}
          volumeMounts:
            # Sandboxes' network namespaces and the disk pool are mounts, which the next pod must find.
            - {name: data, mountPath: {{ .Values.node.dataDir }}, mountPropagation: Bidirectional}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            # A container's own /dev lacks the loop device that is made for the disk pool.
            - {name: devices, mountPath: /dev}
            {{- include "brig.volumeMounts" $role | nindent 12 }}
      volumes:
        - name: data
          hostPath: {path: {{ .Values.node.dataDir }}, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: devices
          hostPath: {path: /dev, type: Directory}
        {{- include "brig.volumes" $role | nindent 8 }}
