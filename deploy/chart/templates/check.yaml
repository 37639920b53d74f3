{{- /* Refuses what values.schema.json can't explain, or could only by printing a password. */ -}}
{{- $problems := list }}
{{- with .Values }}

{{- if not (and .image.repository .image.tag) }}
{{- $problems = append $problems "set image.repository and image.tag to what `make image PUSH=REPOSITORY:TAG` pushed" }}
{{- end }}

{{- if eq (empty .catalog.url) (empty .catalog.existingSecret) }}
{{- $problems = append $problems "set either catalog.url or catalog.existingSecret" }}
{{- else if and .catalog.url (not (regexMatch "^postgres(ql)?://" .catalog.url)) }}
{{- $problems = append $problems "catalog.url must be postgres://USER:PASSWORD@HOST/DATABASE" }}
{{- end }}

{{- with .snapshotStore }}
{{- if not (regexMatch "^s3://[^/?@]+([/?]|$)" .url) }}
{{- $problems = append $problems "snapshotStore.url must be s3://BUCKET/PREFIX?endpoint=URL&region=NAME" }}
{{- end }}
{{- if and .existingSecret (or .accessKeyId .secretAccessKey) }}
{{- $problems = append $problems "set either snapshotStore.existingSecret or the access key, not both" }}
{{- else if or (ne (empty .accessKeyId) (empty .secretAccessKey)) (not (or .accessKeyId .existingSecret (regexMatch "[?&]credentials=(iam|file)(&|$)" .url))) }}
{{- $problems = append $problems "set snapshotStore.accessKeyId and snapshotStore.secretAccessKey, or snapshotStore.existingSecret, or add credentials=iam to its URL" }}
{{- end }}
{{- end }}

{{- if ne (empty .peerTLS.controlSecret) (empty .peerTLS.nodeSecret) }}
{{- $problems = append $problems "set both peerTLS.controlSecret and peerTLS.nodeSecret, or neither" }}
{{- end }}

{{- $owned := list "catalog" "cluster-name" "config" "data-dir" "egress-authority" "kubeconfig" "listen" "node-name" "on-stop" "peer-address" "peer-ca" "peer-cert" "peer-key" "peer-listen" "role" "secrets-key" "snapshot-key-file" "snapshot-store" }}
{{- range $key, $_ := .settings }}
{{- $name := $key | lower | replace "_" "-" }}
{{- if has $name $owned }}
{{- $problems = append $problems (printf "remove settings.%s: the chart sets it" $key) }}
{{- else if hasPrefix "tls-" $name }}
{{- $problems = append $problems (printf "remove settings.%s: TLS ends at the Ingress or load balancer" $key) }}
{{- end }}
{{- end }}

{{- if and .ingress.enabled (not .ingress.host) }}
{{- $problems = append $problems "set ingress.host to the API's name" }}
{{- end }}
{{- if gt (int .control.autoscaling.minReplicas) (int .control.autoscaling.maxReplicas) }}
{{- $problems = append $problems "control.autoscaling.minReplicas is above maxReplicas" }}
{{- end }}
{{- if gt (int .node.autoscaling.minNodes) (int .node.autoscaling.maxNodes) }}
{{- $problems = append $problems "node.autoscaling.minNodes is above maxNodes" }}
{{- end }}

{{- end }}
{{- if $problems }}
{{- fail (printf "\n- %s" (join "\n- " $problems)) }}
{{- end }}
