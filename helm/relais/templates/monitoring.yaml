{{- $values := .Values.monitoring }}{{ $name := include "relais.name" . }}
{{- $hasOperator := .Capabilities.APIVersions.Has "monitoring.coreos.com/v1" }}
{{- $metadata := include "relais.metadata" (list . "monitoring") | fromYaml }}
{{- $labelled := mergeOverwrite (deepCopy $metadata) (dict "labels" $values.labels) }}
{{- if and $hasOperator $values.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- toYaml $labelled | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "relais.releaseLabels" . | nindent 6 }}
    matchExpressions: [{ key: app.kubernetes.io/component, operator: In, values: [connection-manager, connector, shard] }]
  podMetricsEndpoints:
    {{- range list "http" "https" }}
    - port: {{ . }}
      scheme: {{ . }}
      interval: {{ $values.interval }}
      # A pod's address changes with each restart.
      relabelings: [{ action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance }]
    {{- end }}
      tlsConfig:
        serverName: {{ .Values.tls.serverName | default (include "relais.host" .) }}
        {{- if or .Values.tls.hasCa (not .Values.tls.existingSecret) }}
        ca: { secret: { name: {{ include "relais.tlsSecret" . }}, key: ca.crt } }
        {{- end }}
{{- end }}
{{- if and $hasOperator $values.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- toYaml $labelled | nindent 2 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | replace "job=~\".*relais.*\"" (printf "job=\"%s/%s-monitoring\"" .Release.Namespace $name) | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $values.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- mergeOverwrite (deepCopy $metadata) (dict "labels" $values.dashboardLabels) | toYaml | nindent 2 }}
data:
  {{- range $path, $_ := .Files.Glob "monitoring/dashboards/*.json" }}
  relais-{{ base $path }}: {{ $.Files.Get $path | fromJson | toJson | quote }}
  {{- end }}
{{- end }}
