{{- if .Values.networkPolicy.enabled }}
{{- $root := . }}{{ $peers := dict }}
{{- range list "connection-manager" "connector" "shard" "etcd" "nats" "job" }}
{{- $_ := set $peers . (dict "podSelector" (dict "matchLabels" (include "relais.selector" (list $root .) | fromYaml))) }}
{{- end }}
{{- $brokers := list (get $peers "connection-manager") $peers.connector $peers.shard }}
{{- $clients := ternary (append .Values.networkPolicy.clients $peers.job) list (not (empty .Values.networkPolicy.clients)) }}
{{- $monitors := .Values.networkPolicy.monitors }}
{{- $both := ternary list (concat $monitors .Values.networkPolicy.clients) (empty $monitors) }}
{{- /* For each component, who may reach each port. An empty list is everyone. */}}
{{- $rules := dict "connection-manager" (dict "grpc" $clients "amqp" $clients "stomp" $clients "https" $both) "connector" (dict "http" $monitors) "shard" (dict "peer" $brokers "http" $monitors) }}
{{- if not .Values.etcd.external.endpoints }}
{{- $_ := set $rules "etcd" (dict "client" $brokers "peer" (list $peers.etcd) "http" $monitors) }}
{{- end }}
{{- if not .Values.nats.external.endpoints }}
{{- $_ := set $rules "nats" (dict "client" (list $peers.shard) "cluster" (list $peers.nats)) }}
{{- end }}
{{- range $component, $ports := $rules }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "relais.metadata" (list $root $component) | nindent 2 }}
spec:
  podSelector: {{ (get $peers $component).podSelector | toJson }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $from := $ports }}
    - ports: [{ port: {{ $port }}, protocol: TCP }]
      {{- with $from }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
