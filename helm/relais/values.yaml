# The image that deploy/Dockerfile builds, such as registry.example.com/relais:0.1.0. It is the only value without a default.
image: ""
imagePullPolicy: IfNotPresent
# Names of Secrets.
imagePullSecrets: []

# The broker's configuration, as for `relais apply`. It is applied after each install, upgrade and rollback, which
# removes the users, routes and connectors that it does not name. A destination is never removed.
autoCreate: true
queues: {}
topics: {}
users: {}
issuers: {}
limits: {}
# Of web pages that may use the HTTP port, such as https://ops.example.com.
allowedOrigins: []
directory: {}
routes: {}
# Their secrets come from connector.secrets and connector.env.
connectors: {}
# Secrets that hold users' passwords. Each key is a variable for `password: { env: KEY }`, and a file for
# `password: { file: /etc/relais/passwords/SECRET/KEY }`.
passwordSecrets: []

admin:
  # A Secret whose key "password" is that of the user admin. If empty, one is generated.
  existingSecret: ""

tls:
  # A Secret with tls.crt and tls.key for clients, which must be valid for NAME.NAMESPACE.svc or for `serverName`.
  # If empty, one is generated.
  existingSecret: ""
  # Set it to false if that Secret has no ca.crt, as with a public authority.
  hasCa: true
  # The name that the chart's own jobs expect in the certificate, if that lacks the Service's.
  serverName: ""
  # More DNS names and IP addresses for a generated certificate.
  extraHosts: []
  # A Secret whose ca.crt has the authorities of client certificates.
  clientCaSecret: ""
  # A Secret with ca.crt, tls.crt and tls.key for mutual TLS between pods and to etcd and NATS. If empty, one is generated.
  existingPeerSecret: ""

# "preferred", or "required", which leaves a pod pending rather than put it beside another of its kind.
# Connection managers and connector pods hold nothing, so for them it is always preferred.
spreading:
  nodes: preferred
  zones: preferred

# Pods learn their zone from their own label topology.kubernetes.io/zone, on clusters that copy it from the node.
# This lets them read the node instead, which takes a ClusterRole.
zoneFromNode: false

clusterDomain: cluster.local
# What servers listen on. Use "[::]" on a cluster with IPv6.
bindHost: 0.0.0.0

connectionManager:
  replicas: 2
  # The heap may take half of the memory limit, which must be in Mi or Gi. Buffers take the rest.
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 1Gi }
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    # Of the request.
    targetCpuPercent: 70
  service:
    type: ClusterIP
    port: 7600
    # REST, SOAP, WebSockets and the console.
    httpsPort: 7680
    # Both have TLS, like the others.
    amqpPort: 5672
    stompPort: 61613
    annotations: {}
  # As in a container, such as { name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector:4318" }.
  env: []
  extraArgs: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

connector:
  # They share the routes and connectors. With 0, none runs.
  replicas: 2
  resources:
    requests: { cpu: 20m, memory: 96Mi }
    limits: { memory: 1Gi }
  # Keep it above the longest stopTimeout, which is 20s by default, so that calls in progress can end.
  terminationGracePeriodSeconds: 45
  # Names of Secrets. Each key is a file for { file: /etc/relais/secrets/SECRET/KEY }.
  secrets: []
  # As in a container. For { env: TOKEN }: { name: TOKEN, valueFrom: { secretKeyRef: { name: billing, key: token } } }.
  env: []
  extraArgs: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

shard:
  # At least 3. Lowering it drains the pods that go.
  replicas: 3
  resources:
    requests: { cpu: 250m, memory: 512Mi }
    limits: { memory: 2Gi }
  # It cannot be changed after the install. A pod holds copies of about three shards.
  storage: { size: 20Gi, className: "" }
  # How long a pod that is stopped waits for shards that could not be written without it.
  stopWaitSeconds: 240
  # Such as --rebuild-after=5m.
  extraArgs: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

etcd:
  # With endpoints, as host:port, none is installed. One etcd serves one Relais cluster.
  external:
    endpoints: []
    # A Secret with its ca.crt, and with tls.crt and tls.key if it asks for them.
    tlsSecret: ""
    # Allows it to have no TLS.
    plaintext: false
  image: gcr.io/etcd-development/etcd:v3.5.21
  # Set it to "existing" to bring in a member that has lost its volume.
  initialClusterState: new
  resources:
    requests: { cpu: 50m, memory: 128Mi }
    limits: { memory: 1Gi }
  storage: { size: 4Gi, className: "" }
  extraArgs: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

nats:
  # As for etcd. Several clusters can share one NATS.
  external:
    endpoints: []
    tlsSecret: ""
    plaintext: false
  # It must have a shell, for the container that makes NATS read renewed certificates.
  image: nats:2.11.6-alpine
  replicas: 3
  resources:
    requests: { cpu: 50m, memory: 64Mi }
    limits: { memory: 512Mi }
  extraArgs: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

monitoring:
  # These two are made where the Prometheus Operator is installed.
  podMonitor: true
  alerts: true
  interval: 15s
  # For both, such as the `release` label by which your Prometheus selects them.
  labels: {}
  # A ConfigMap for Grafana's sidecar, which finds it by these labels.
  dashboards: true
  dashboardLabels: { grafana_dashboard: "1" }

networkPolicy:
  enabled: true
  # Peers, as in a NetworkPolicy, that may reach gRPC, AMQP and STOMP, and /metrics. If empty, all may. Both may reach HTTP.
  clients: []
  monitors: []

# For all pods. It meets the restricted Pod Security profile.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
