# A cluster to try on one machine:
#   RELAIS_PASSWORD=... docker compose -f deploy/compose.yaml up --build
# It has no TLS, so only the connection managers are published, and only on loopback.
name: relais

x-relais: &relais
  image: relais:compose
  pull_policy: build
  build: { context: .., dockerfile: deploy/Dockerfile }
  read_only: true
  restart: unless-stopped
  depends_on: [etcd, nats]

x-manager: &manager
  <<: *relais
  # Compose cannot put a secret from a variable into a read-only container.
  read_only: false
  command: >-
    connection-manager --etcd=etcd:2379 --plaintext --admin-password-file=/run/secrets/admin
    --grpc=0.0.0.0:7600 --http=0.0.0.0:7680 --amqp=0.0.0.0:5672 --stomp=0.0.0.0:61613
  secrets: [admin]

services:
  etcd:
    image: gcr.io/etcd-development/etcd:v3.5.21
    command: >-
      /usr/local/bin/etcd --data-dir=/data --listen-client-urls=http://0.0.0.0:2379
      --advertise-client-urls=http://etcd:2379 --enable-grpc-gateway=false --auto-compaction-retention=1h
    restart: unless-stopped
    volumes: [etcd:/data]
  nats:
    image: nats:2.11.6-alpine
    restart: unless-stopped
  shard-0:
    <<: *relais
    command: shard --name=shard-0 --listen=shard-0:7700 --data=/data --etcd=etcd:2379 --nats=nats:4222 --plaintext
    volumes: [shard-0:/data]
  shard-1:
    <<: *relais
    command: shard --name=shard-1 --listen=shard-1:7700 --data=/data --etcd=etcd:2379 --nats=nats:4222 --plaintext
    volumes: [shard-1:/data]
  shard-2:
    <<: *relais
    command: shard --name=shard-2 --listen=shard-2:7700 --data=/data --etcd=etcd:2379 --nats=nats:4222 --plaintext
    volumes: [shard-2:/data]
  connection-manager-0:
    <<: *manager
    ports: ["127.0.0.1:7600:7600", "127.0.0.1:7680:7680", "127.0.0.1:5672:5672", "127.0.0.1:61613:61613"]
  connection-manager-1:
    <<: *manager
    ports: ["127.0.0.1:7601:7600", "127.0.0.1:7681:7680", "127.0.0.1:5673:5672", "127.0.0.1:61614:61613"]
  connector:
    <<: *relais
    # Give it what { env } and { file } name, under environment and secrets.
    command: connector --etcd=etcd:2379
    deploy: { replicas: 2 }
    # Above a connector's stopTimeout.
    stop_grace_period: 45s

secrets:
  admin: { environment: RELAIS_PASSWORD }

volumes: { etcd: {}, shard-0: {}, shard-1: {}, shard-2: {} }
