{{/* Short enough that a StatefulSet's revision label, and a job's name with its hash, fit in 63 characters. */}}
{{- define "relais.name" -}}
{{- $name := ternary .Release.Name (printf "%s-relais" .Release.Name) (contains "relais" .Release.Name) | replace "." "-" -}}
{{- if gt (len $name) 40 }}{{ trunc 31 $name | trimSuffix "-" }}-{{ sha256sum $name | trunc 8 }}{{ else }}{{ $name }}{{ end -}}
{{- end }}

{{- define "relais.image" -}}
{{ required "Name the image that deploy/Dockerfile builds: --set image=REGISTRY/relais:TAG" .Values.image | quote }}
{{- end }}

{{- define "relais.releaseLabels" -}}
app.kubernetes.io/name: relais
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* These take a list of the root and a component. Pods have no version label, so that a new chart alone restarts none. */}}
{{- define "relais.selector" -}}
{{ include "relais.releaseLabels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "relais.labels" -}}
{{ include "relais.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "relais.metadata" -}}
name: {{ include "relais.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "relais.labels" . | nindent 2 }}
{{- end }}

{{/* The domain of a StatefulSet's pods. */}}
{{- define "relais.domain" -}}
{{ include "relais.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc.{{ (first .).Values.clusterDomain }}
{{- end }}

{{/* A list of the root, "etcd" or "nats", the number of members, and a format with POD and HOST in it. */}}
{{- define "relais.members" -}}
{{- $root := first . }}{{ $component := index . 1 }}{{ $format := index . 3 }}{{ $all := list }}
{{- range until (int (index . 2)) }}
{{- $pod := printf "%s-%s-%d" (include "relais.name" $root) $component . }}
{{- $all = append $all ($format | replace "POD" $pod | replace "HOST" (printf "%s.%s" $pod (include "relais.domain" (list $root $component)))) }}
{{- end }}
{{- join "," $all }}
{{- end }}

{{- define "relais.host" -}}
{{ include "relais.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "relais.adminSecret" -}}
{{ .Values.admin.existingSecret | default (printf "%s-admin" (include "relais.name" .)) }}
{{- end }}

{{- define "relais.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "relais.name" .)) }}
{{- end }}

{{- define "relais.peerSecret" -}}
{{ .Values.tls.existingPeerSecret | default (printf "%s-peer-tls" (include "relais.name" .)) }}
{{- end }}

{{- define "relais.config" -}}
{{ pick .Values "autoCreate" "queues" "topics" "users" "issuers" "limits" "allowedOrigins" "directory" "routes" "connectors" | toJson }}
{{- end }}
