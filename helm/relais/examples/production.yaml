# For a cluster with nodes in three zones. Each copy of a shard, and each member of etcd, is in a zone of its own.
spreading:
  nodes: required
  zones: required
zoneFromNode: true

connectionManager:
  resources:
    requests: { cpu: "1", memory: 1Gi }
    limits: { memory: 1Gi }
  autoscaling: { enabled: true, minReplicas: 3, maxReplicas: 12, targetCpuPercent: 60 }
connector:
  resources:
    requests: { cpu: 250m, memory: 512Mi }
    limits: { memory: 512Mi }
shard:
  resources:
    requests: { cpu: "2", memory: 4Gi }
    limits: { memory: 4Gi }
  # Name a class of fast disks: each confirm waits for a sync.
  storage: { size: 200Gi, className: "" }
etcd:
  resources:
    requests: { cpu: 250m, memory: 1Gi }
    limits: { memory: 1Gi }
nats:
  resources:
    requests: { cpu: 500m, memory: 512Mi }
    limits: { memory: 512Mi }

networkPolicy:
  clients:
    - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: shop } }
  monitors:
    - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } }

autoCreate: false
queues:
  orders: { members: 3 }
issuers:
  cluster: { kubernetes: true }
users:
  shop:
    token: { issuer: cluster, subject: "system:serviceaccount:shop:shop" }
    rights: { send: ["queue:orders"], consume: ["queue:orders"] }
