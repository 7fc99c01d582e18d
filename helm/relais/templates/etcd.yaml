{{- if not .Values.etcd.external.endpoints }}
{{- $values := .Values.etcd }}{{ $self := list . "etcd" }}{{ $domain := include "relais.domain" $self }}
{{- $secrets := dict "peer" (include "relais.peerSecret" .) }}
{{- $any := .Values.bindHost -}}
{{ include "relais.headlessService" (append $self (dict "client" 2379 "peer" 2380)) }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "relais.metadata" $self | nindent 2 }}
spec:
  replicas: 3
  serviceName: {{ include "relais.name" . }}-etcd
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "relais.selector" $self | nindent 6 }}
  {{- include "relais.storage" $values.storage | nindent 2 }}
  template:
    {{- include "relais.podTemplate" (append $self $values) | nindent 4 }}
      automountServiceAccountToken: false
      containers:
        - name: etcd
          image: {{ quote $values.image }}
          {{- include "relais.containerBasics" . | nindent 10 }}
          resources: {{- toYaml $values.resources | nindent 12 }}
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
          command: [/usr/local/bin/etcd]
          args:
            - --name=$(POD_NAME)
            - --data-dir=/data/etcd
            - --logger=zap
            - --initial-cluster={{ include "relais.members" (list . "etcd" 3 "POD=https://HOST:2380") }}
            - --initial-cluster-state={{ $values.initialClusterState }}
            - --initial-cluster-token={{ include "relais.name" . }}
            - --initial-advertise-peer-urls=https://$(POD_NAME).{{ $domain }}:2380
            - --advertise-client-urls=https://$(POD_NAME).{{ $domain }}:2379
            - --listen-peer-urls=https://{{ $any }}:2380
            - --listen-client-urls=https://{{ $any }}:2379
            - --listen-metrics-urls=http://{{ $any }}:2381
            {{- range list "" "peer-" }}
            - --{{ . }}cert-file=/etc/relais/peer/tls.crt
            - --{{ . }}key-file=/etc/relais/peer/tls.key
            - --{{ . }}trusted-ca-file=/etc/relais/peer/ca.crt
            - --{{ . }}client-cert-auth=true
            {{- end }}
            # A member's address changes with each restart, and reverse DNS lags behind. Its certificate is still checked.
            - --experimental-peer-skip-client-san-verification=true
            - --enable-grpc-gateway=false
            # A member that returns must not depose the leader.
            - --pre-vote=true
            # The most that allows leases of 1 s, after which a frozen primary is replaced.
            - --election-timeout=700
            - --auto-compaction-retention=1h
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - { name: client, containerPort: 2379 }
            - { name: peer, containerPort: 2380 }
            - { name: http, containerPort: 2381 }
          readinessProbe: { httpGet: { path: /health, port: http }, periodSeconds: 2, timeoutSeconds: 5 }
          # Health needs a quorum, which a restart does not bring.
          livenessProbe: { tcpSocket: { port: peer }, initialDelaySeconds: 60, periodSeconds: 30, failureThreshold: 4 }
          volumeMounts:
            - { name: data, mountPath: /data }
            {{- include "relais.secretMounts" $secrets | trim | nindent 12 }}
      volumes: {{- include "relais.secretVolumes" $secrets | trim | nindent 8 }}
---
{{ include "relais.disruptionBudget" $self }}
{{- end }}
