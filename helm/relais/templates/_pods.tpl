{{- define "relais.podBasics" -}}
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "relais.containerBasics" -}}
imagePullPolicy: {{ .Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* The start of a pod template. It takes a list of the root, the component and its values. */}}
{{- define "relais.podTemplate" -}}
{{- $root := first . }}{{ $component := index . 1 }}{{ $values := last . }}
{{- $selector := include "relais.selector" (list $root $component) | fromYaml }}
{{- $holdsCopies := not (has $component (list "connection-manager" "connector")) }}
{{- $spreading := $root.Values.spreading -}}
metadata:
  labels: {{- toYaml $selector | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- include "relais.podBasics" $root | nindent 2 }}
  {{- range $key := list "nodeSelector" "tolerations" "priorityClassName" }}
  {{- with get $values $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- /* A Deployment's rollout needs room for one more, which a strict rule could deny it. */}}
  {{- if and $holdsCopies (eq $spreading.nodes "required") }}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector: { matchLabels: {{ toJson $selector }} }
  {{- end }}
  topologySpreadConstraints:
    {{- range $key, $rule := dict "kubernetes.io/hostname" $spreading.nodes "topology.kubernetes.io/zone" $spreading.zones }}
    - topologyKey: {{ $key }}
      maxSkew: 1
      labelSelector: { matchLabels: {{ toJson $selector }} }
      nodeTaintsPolicy: Honor
      {{- if and $holdsCopies (eq $rule "required") }}
      whenUnsatisfiable: DoNotSchedule
      minDomains: 3
      {{- else }}
      whenUnsatisfiable: ScheduleAnyway
      {{- end }}
    {{- end }}
{{- end }}

{{/* What the pods that run Relais share. It takes a list of the root, its probes' scheme and the component's values. */}}
{{- define "relais.brokerContainer" -}}
{{- $root := first . }}{{ $scheme := index . 1 }}{{ $memory := (last .).resources.limits.memory }}
{{- $limitMiB := mulf (regexFind "^[0-9.]+" $memory) (ternary 1024 1 (hasSuffix "Gi" $memory)) -}}
image: {{ include "relais.image" $root }}
{{ include "relais.containerBasics" $root }}
resources: {{- toYaml (last .).resources | nindent 2 }}
env:
  - { name: NODE_OPTIONS, value: "--max-old-space-size={{ divf $limitMiB 2 | int }}" }
  - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
  - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
  - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
  - { name: ZONE, valueFrom: { fieldRef: { fieldPath: "metadata.labels['topology.kubernetes.io/zone']" } } }
  {{- range (last .).env }}
  - {{ toJson . }}
  {{- end }}
startupProbe: { httpGet: { path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }} }, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 120 }
readinessProbe: { httpGet: { path: /readyz, port: {{ $scheme }}, scheme: {{ upper $scheme }} }, periodSeconds: 2, timeoutSeconds: 5 }
livenessProbe: { httpGet: { path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }} }, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6 }
{{- end }}

{{- define "relais.brokerArgs" -}}
- --name=$(POD_NAME)
- --zone=$(ZONE)
{{- if .Values.zoneFromNode }}
- --zone-of-node=$(NODE_NAME)
{{- end }}
- --peer-tls=/etc/relais/peer
{{ include "relais.backendArgs" (list . "etcd" 3 2379) }}
{{- end }}

{{/* A list of the root, "etcd" or "nats", the number of its members, and their port. */}}
{{- define "relais.backendArgs" -}}
{{- $root := first . }}{{ $name := index . 1 }}{{ $external := (get $root.Values $name).external }}
{{- if not $external.endpoints -}}
- --{{ $name }}={{ include "relais.members" (list $root $name (index . 2) (printf "HOST:%d" (last .))) }}
- --{{ $name }}-tls=/etc/relais/peer
{{- else -}}
- {{ printf "--%s=%s" $name (join "," $external.endpoints) | quote }}
{{- if $external.tlsSecret }}
- --{{ $name }}-tls=/etc/relais/{{ $name }}
{{- else if not $external.plaintext }}
{{- fail (printf "Give %s.external.tlsSecret, or set %s.external.plaintext if it has no TLS." $name $name) }}
{{- end }}
{{- end }}
{{- end }}

{{/* These take a dict of Secrets by folder, and leave out the empty ones. */}}
{{- define "relais.secretMounts" -}}
{{- range $folder, $secret := . }}{{ if $secret }}
- { name: {{ $folder }}, mountPath: /etc/relais/{{ $folder }}, readOnly: true }
{{- end }}{{ end }}
{{- end }}

{{- define "relais.secretVolumes" -}}
{{- range $folder, $secret := . }}{{ if $secret }}
- { name: {{ $folder }}, secret: { secretName: {{ quote $secret }}, defaultMode: 288 } }
{{- end }}{{ end }}
{{- end }}

{{- define "relais.storage" -}}
persistentVolumeClaimRetentionPolicy: { whenDeleted: Retain, whenScaled: Retain }
volumeClaimTemplates:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: { name: data }
    spec:
      accessModes: [ReadWriteOnce]
      resources: { requests: { storage: {{ .size }} } }
      {{- with .className }}
      storageClassName: {{ quote . }}
      {{- end }}
{{- end }}

{{/* A list of the root, the component, and its ports by name. Members must find each other before they are ready. */}}
{{- define "relais.headlessService" -}}
apiVersion: v1
kind: Service
metadata: {{- include "relais.metadata" (initial .) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "relais.selector" (initial .) | nindent 4 }}
  ports:
    {{- range $name, $port := last . }}
    - { name: {{ $name }}, port: {{ $port }} }
    {{- end }}
{{- end }}

{{- define "relais.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "relais.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "relais.selector" . | nindent 6 }}
{{- end }}
