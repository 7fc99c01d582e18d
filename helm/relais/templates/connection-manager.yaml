{{- $values := .Values.connectionManager }}{{ $self := list . "connection-manager" }}
{{- $secrets := dict "peer" (include "relais.peerSecret" .) "tls" (include "relais.tlsSecret" .) "admin" (include "relais.adminSecret" .) "client-ca" .Values.tls.clientCaSecret "etcd" .Values.etcd.external.tlsSecret -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "relais.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "relais.labels" $self | nindent 4 }}
  {{- with $values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $values.service.type }}
  selector: {{- include "relais.selector" $self | nindent 4 }}
  ports:
    - { name: grpc, port: {{ $values.service.port }}, targetPort: grpc }
    - { name: https, port: {{ $values.service.httpsPort }}, targetPort: https }
    - { name: amqp, port: {{ $values.service.amqpPort }}, targetPort: amqp }
    - { name: stomp, port: {{ $values.service.stompPort }}, targetPort: stomp }
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "relais.metadata" $self | nindent 2 }}
spec:
  {{- if not $values.autoscaling.enabled }}
  replicas: {{ $values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "relais.selector" $self | nindent 6 }}
  template:
    {{- include "relais.podTemplate" (append $self $values) | nindent 4 }}
      # Its token reads the keys that service accounts' tokens are checked against.
      serviceAccountName: {{ include "relais.name" . }}-broker
      containers:
        - name: relais
          {{- include "relais.brokerContainer" (list . "https" $values) | nindent 10 }}
          args:
            - connection-manager
            {{- include "relais.brokerArgs" . | nindent 12 }}
            - --grpc={{ .Values.bindHost }}:7600
            - --http={{ .Values.bindHost }}:7680
            - --amqp={{ .Values.bindHost }}:5672
            - --stomp={{ .Values.bindHost }}:61613
            - --tls=/etc/relais/tls
            - --admin-password-file=/etc/relais/admin/password
            {{- if .Values.tls.clientCaSecret }}
            - --client-ca=/etc/relais/client-ca/ca.crt
            {{- end }}
            - --stop-wait=5s
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - { name: grpc, containerPort: 7600 }
            - { name: https, containerPort: 7680 }
            - { name: amqp, containerPort: 5672 }
            - { name: stomp, containerPort: 61613 }
          volumeMounts: {{- include "relais.secretMounts" $secrets | trim | nindent 12 }}
      volumes: {{- include "relais.secretVolumes" $secrets | trim | nindent 8 }}
---
{{ include "relais.disruptionBudget" $self }}
{{- with $values.autoscaling }}{{ if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "relais.metadata" $self | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ include "relais.name" $ }}-connection-manager }
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource: { name: cpu, target: { type: Utilization, averageUtilization: {{ .targetCpuPercent }} } }
{{- end }}{{ end }}
