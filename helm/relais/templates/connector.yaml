{{- $values := .Values.connector }}{{ $self := list . "connector" }}
{{- $secrets := dict "peer" (include "relais.peerSecret" .) "etcd" .Values.etcd.external.tlsSecret -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "relais.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "relais.selector" $self | nindent 6 }}
  template:
    {{- include "relais.podTemplate" (append $self $values) | nindent 4 }}
      serviceAccountName: {{ include "relais.name" . }}-broker
      automountServiceAccountToken: {{ .Values.zoneFromNode }}
      terminationGracePeriodSeconds: {{ $values.terminationGracePeriodSeconds }}
      containers:
        - name: relais
          {{- include "relais.brokerContainer" (list . "http" $values) | nindent 10 }}
          args:
            - connector
            {{- include "relais.brokerArgs" . | nindent 12 }}
            - --http=[$(POD_IP)]:7670
            - --secrets=/etc/relais/secrets
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - { name: http, containerPort: 7670 }
          volumeMounts:
            {{- include "relais.secretMounts" $secrets | trim | nindent 12 }}
            {{- range $index, $secret := $values.secrets }}
            - { name: secrets-{{ $index }}, mountPath: {{ printf "/etc/relais/secrets/%s" $secret | quote }}, readOnly: true }
            {{- end }}
      volumes:
        {{- include "relais.secretVolumes" $secrets | trim | nindent 8 }}
        {{- range $index, $secret := $values.secrets }}
        {{- include "relais.secretVolumes" (dict (printf "secrets-%d" $index) $secret) | trim | nindent 8 }}
        {{- end }}
---
{{ include "relais.disruptionBudget" $self }}
