// What a cluster with one node cannot run is checked by rendering it, and by having the API server validate that.

import { expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { parseConfig } from "../../services/connection-manager/admin/config-file.js";
import { numbers } from "../support/broker.js";
import { run } from "../support/cli.js";
import { chart, succeed } from "./release.js";

const template = (...flags: string[]) => ["helm", "template", "relais", chart, "--set", "image=relais:1", ...flags];
const production = ["--values", `${chart}/examples/production.yaml`];

async function render(...flags: string[]) {
  const objects = parseAllDocuments(await succeed(template(...flags)))
    .map((document) => document.toJS())
    .filter(Boolean);
  const find = (kind: string, name: string) =>
    objects.find((each) => each.kind === kind && each.metadata.name === `relais-${name}`);
  return {
    objects,
    find,
    podOf: (name: string) => (find("StatefulSet", name) ?? find("Deployment", name))?.spec.template.spec,
  };
}

test.each([[], production, ["--values", `${chart}/examples/laptop.yaml`], ["--set", "bindHost=[::]"]])(
  "it renders the same twice, and the API server accepts it %s %s",
  async (...flags) => {
    const text = await succeed(template(...flags));
    expect(await succeed(template(...flags))).toBe(text);
    await succeed(["helm", "lint", "--strict", chart, "--set", "image=relais:1", ...flags]);
    await succeed(["kubectl", "apply", "--dry-run=server", "--validate=strict", "--filename", "-"], text);
  },
);

test("spreading is preferred by default, and required in production, for etcd too", async () => {
  const [loose, strict] = [await render(), await render(...production)];
  for (const name of ["shard", "etcd", "nats"]) {
    expect(loose.podOf(name).affinity).toBeUndefined();
    expect(loose.podOf(name).topologySpreadConstraints).toMatchObject(
      numbers(2).map(() => ({ whenUnsatisfiable: "ScheduleAnyway" })),
    );
    expect(strict.podOf(name).affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution).toMatchObject([
      { topologyKey: "kubernetes.io/hostname" },
    ]);
    expect(strict.podOf(name).topologySpreadConstraints).toContainEqual(
      expect.objectContaining({
        topologyKey: "topology.kubernetes.io/zone",
        whenUnsatisfiable: "DoNotSchedule",
        minDomains: 3,
      }),
    );
    expect(strict.find("PodDisruptionBudget", name).spec.maxUnavailable).toBe(1);
  }
  expect(strict.podOf("shard").containers[0].args).toContain("--zone-of-node=$(NODE_NAME)");
  expect(loose.objects.map(({ kind }) => kind)).not.toContain("ClusterRole");
});

test("the autoscaler owns the replica count, and the heap follows the memory limit", async () => {
  const { find, podOf } = await render(...production, "--set", "connectionManager.resources.limits.memory=1.5Gi");
  expect(find("Deployment", "connection-manager").spec.replicas).toBeUndefined();
  expect(find("HorizontalPodAutoscaler", "connection-manager").spec).toMatchObject({
    minReplicas: 3,
    scaleTargetRef: { name: "relais-connection-manager" },
  });
  expect(["connection-manager", "shard"].map((name) => podOf(name).containers[0].env[0].value)).toEqual([
    "--max-old-space-size=768",
    "--max-old-space-size=2048",
  ]);
});

test("network policies open each port only to those who need it", async () => {
  const { find } = await render(...production);
  const sources = (name: string, port: string) =>
    find("NetworkPolicy", name)
      .spec.ingress.find(({ ports }) => ports[0].port === port)
      .from.map(
        ({ podSelector, namespaceSelector }) =>
          Object.entries((podSelector ?? namespaceSelector).matchLabels).find(([key]) =>
            /component|metadata/.test(key),
          )[1],
      );
  expect([
    sources("etcd", "client"),
    sources("etcd", "peer"),
    sources("nats", "client"),
    sources("shard", "peer"),
    ...["grpc", "amqp", "stomp"].map((port) => sources("connection-manager", port)),
    sources("shard", "http"),
    sources("connector", "http"),
  ]).toEqual([
    ["connection-manager", "connector", "shard"],
    ["etcd"],
    ["shard"],
    ["connection-manager", "connector", "shard"],
    ["shop", "job"],
    ["shop", "job"],
    ["shop", "job"],
    ["monitoring"],
    ["monitoring"],
  ]);
});

test("with an external etcd and NATS, and existing Secrets, none of those is made", async () => {
  const settings = [
    "etcd.external.endpoints={e0:2379,e1:2379}",
    "etcd.external.tlsSecret=e",
    "nats.external.endpoints={n:4222}",
    "nats.external.plaintext=true",
    "admin.existingSecret=a",
    "tls.existingSecret=t",
    "tls.existingPeerSecret=p",
    "tls.clientCaSecret=c",
  ];
  const { objects, podOf } = await render(...settings.flatMap((setting) => ["--set", setting]));
  expect(objects.map(({ metadata }) => metadata.name).filter((name) => /etcd|nats|secrets/.test(name))).toEqual([]);
  expect(podOf("shard").containers[0].args.filter((arg) => /etcd|nats/.test(arg))).toEqual([
    "--etcd=e0:2379,e1:2379",
    "--etcd-tls=/etc/relais/etcd",
    "--nats=n:4222",
  ]);
  expect(
    podOf("connection-manager")
      .volumes.map(({ secret }) => secret.secretName)
      .sort(),
  ).toEqual(["a", "c", "e", "p", "t"]);
});

test("connector pods get the Secrets that are named for them and no login, and the broker takes their configuration", async () => {
  const token = { name: "TOKEN", valueFrom: { secretKeyRef: { name: "billing", key: "token" } } };
  const tls = { ca: { file: "/etc/relais/secrets/billing.tls/ca.crt" } };
  const configured = {
    routes: { onward: { from: "topic:sales.>", to: ["queue:review"] } },
    connectors: {
      billing: {
        type: "http",
        from: "queue:invoices",
        url: "https://billing/",
        headers: { authorization: { env: "TOKEN" } },
        tls,
      },
    },
  };
  const { find, podOf } = await render(
    ...production,
    ...Object.entries({ ...configured, "connector.secrets": ["billing.tls", "ftp"], "connector.env": [token] }).map(
      ([name, value]) => `--set-json=${name}=${JSON.stringify(value)}`,
    ),
  );
  const {
    containers: [container],
    volumes,
    affinity,
    terminationGracePeriodSeconds,
  } = podOf("connector");
  const mounts = container.volumeMounts.map(({ name, mountPath }) => [
    mountPath,
    volumes.find((volume) => volume.name === name).secret.secretName,
  ]);
  expect(Object.fromEntries(mounts)).toEqual({
    "/etc/relais/peer": "relais-peer-tls",
    "/etc/relais/secrets/billing.tls": "billing.tls",
    "/etc/relais/secrets/ftp": "ftp",
  });
  expect(container.env).toContainEqual(token);
  expect(container.args).toEqual(
    expect.arrayContaining(["--peer-tls=/etc/relais/peer", "--etcd-tls=/etc/relais/peer"]),
  );
  expect(container.ports).toEqual([{ name: container.readinessProbe.httpGet.port, containerPort: 7670 }]);
  expect(container.securityContext).toEqual(podOf("shard").containers[0].securityContext);
  expect(affinity).toBeUndefined();
  expect(terminationGracePeriodSeconds).toBeGreaterThan(20);
  expect(find("Deployment", "connector").spec.replicas).toBe(2);
  expect(find("PodDisruptionBudget", "connector").spec.maxUnavailable).toBe(1);
  expect((await render()).podOf("connector").automountServiceAccountToken).toBe(false);
  const text = Buffer.from(find("Secret", "config").data["config.json"], "base64").toString();
  expect(JSON.parse(text)).toMatchObject(configured);
  expect(() => parseConfig(text)).not.toThrow();
});

test("dashboards are shipped, and with the Prometheus Operator a monitor and this release's alerts", async () => {
  expect((await render()).find("PodMonitor", "monitoring")).toBeUndefined();
  const { find, podOf } = await render(
    "--api-versions=monitoring.coreos.com/v1",
    "--namespace=ns",
    "--set=monitoring.labels.release=p",
  );
  const { data, metadata } = find("ConfigMap", "monitoring");
  expect(metadata.labels.grafana_dashboard).toBe("1");
  expect(Object.values(data).map((text: string) => JSON.parse(text).uid)).toEqual([
    "relais-connectors",
    "relais-destinations",
    "relais-overview",
    "relais-replication",
  ]);
  const monitor = find("PodMonitor", "monitoring");
  expect(monitor.metadata.labels.release).toBe("p");
  expect(monitor.spec.selector.matchExpressions[0].values).toEqual(["connection-manager", "connector", "shard"]);
  expect(monitor.spec.podMetricsEndpoints).toMatchObject([
    { port: podOf("shard").containers[0].ports[1].name, scheme: "http" },
    {
      port: podOf("connection-manager").containers[0].ports[1].name,
      scheme: "https",
      tlsConfig: { serverName: "relais.ns.svc" },
    },
  ]);
  const { rules } = find("PrometheusRule", "monitoring").spec.groups[0];
  expect(rules[0].annotations.summary).toContain("{{ $labels.shard }}");
  for (const { expr } of rules)
    expect(new Set(expr.match(/job=[^,}]+/g))).toEqual(new Set(['job="ns/relais-monitoring"']));
});

test.each([
  ["image=", /--set image=/],
  ["shard.replicas=2", /replicas/],
  ["connector.secrets={../peer}", /secrets/],
  ["shards.replicas=4", /shards/],
  ["shard.resources.limits.memory=2G", /memory/],
  ["etcd.external.endpoints={e:2379}", /tlsSecret/],
])("%s is refused with its cause", async (setting, cause) => {
  expect(await run(template("--set", setting))).toMatchObject({ status: 1, stderr: expect.stringMatching(cause) });
});

test("the examples' configuration is one that the broker takes", async () => {
  const { find } = await render(...production, "--set", "allowedOrigins={https://ops.example.com}");
  const config = parseConfig(Buffer.from(find("Secret", "config").data["config.json"], "base64").toString());
  expect(config.destinations).toHaveLength(1);
  expect(config.allowedOrigins).toEqual(["https://ops.example.com"]);
});
