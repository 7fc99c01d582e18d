import { useContext, useState } from "preact/hooks";
import { putAsideOf } from "../../lib/connectors/counts.js";
import type { ShownConnector } from "../connection-manager/http/api-types.js";
import { switchAction } from "./actions.js";
import { call } from "./api.js";
import { Actions } from "./dialog.js";
import { count, short } from "./format.js";
import type { Tone, View } from "./parts.js";
import { AddressLink, Badge, Card, type Column, Filter, Problem, pathOf, Table } from "./parts.js";
import { usePoll } from "./poll.js";

interface Row extends ShownConnector {
  /** Delivered each second. It takes two samples from one owner. */
  readonly rate?: number;
}

interface Sample {
  readonly atMs: number;
  readonly rows: readonly Row[];
}

const tones: Record<string, Tone> = { running: "good", starting: "accent", failing: "bad", unowned: "bad" };

async function loadSample(last?: Sample): Promise<Sample> {
  const { connectors } = await call("listConnectors");
  const atMs = performance.now();
  const earlier = new Map(last?.rows.map((row) => [row.name, row]));
  const rows = connectors.map((row): Row => {
    const before = earlier.get(row.name);
    if (!last || !row.counts || !before?.counts || before.owner !== row.owner) return row;
    return { ...row, rate: (Math.max(row.counts.delivered - before.counts.delivered, 0) * 1000) / (atMs - last.atMs) };
  });
  return { atMs, rows };
}

function Way({ row: { from, to, source, targets } }: { row: Row }): View {
  return (
    <div class="stack">
      {source ? <AddressLink address={from} leadsTo={source} /> : <span>{from}</span>}
      {(targets.length > 0 ? targets : [to]).map((target) => (
        <span key={target}>→&nbsp;{targets.length > 0 ? <AddressLink address={target} /> : target}</span>
      ))}
    </div>
  );
}

function State({ row: { state, accepting, owner, fault } }: { row: Row }): View {
  return (
    <div class="stack">
      <span>
        <Badge tone={tones[state] ?? "warn"}>{state}</Badge>{" "}
        {accepting === false && <Badge tone="warn">not accepting</Badge>}
      </span>
      {owner && <small>on {owner}</small>}
      {fault && <span>{fault}</span>}
    </div>
  );
}

function PutAside({ row: { counts, asideQueues } }: { row: Row }): View {
  return (
    <div class="stack">
      {count(putAsideOf(counts))}
      {asideQueues.map((address) => (
        <a key={address} href={pathOf(address)}>
          <small>{address.slice("queue:".length)}</small>
        </a>
      ))}
    </div>
  );
}

function Switches({ row }: { row: Row }): View {
  const { ask } = useContext(Actions);
  return (
    <div class="stack">
      {(["sending", "accepting"] as const)
        .filter((what) => row[what] !== undefined)
        .map((what) => {
          const action = switchAction(row.name, what, !row[what]);
          const text = `${action.verb} ${what}`;
          return (
            <button
              key={what}
              type="button"
              class="small"
              aria-label={`${text}: ${row.name}`}
              onClick={() => ask(action)}
            >
              {text}
            </button>
          );
        })}
    </div>
  );
}

const columns: Column<Row>[] = [
  [
    "Name",
    ({ name, type }) => (
      <div class="stack">
        <b>{name}</b>
        <small>{type}</small>
      </div>
    ),
  ],
  ["Carries", (row) => <Way row={row} />],
  ["State", (row) => <State row={row} />],
  ["In progress", ({ inProgress }) => count(inProgress), "number"],
  ["Delivered", ({ counts }) => count(counts?.delivered ?? 0), "number"],
  ["Per second", ({ rate }) => (rate === undefined ? "–" : short(rate)), "number"],
  ["Retried", ({ counts }) => count(counts?.retried ?? 0), "number"],
  ["Put aside", (row) => <PutAside row={row} />, "number"],
  ["Switches", (row) => <Switches row={row} />, "number"],
];

export function Connectors(): View {
  const [filter, setFilter] = useState("");
  const { value, error } = usePoll(loadSample, 1000, useContext(Actions).doneCount);
  const rows = (value?.rows ?? []).filter(({ name, type, from, to, state, owner }) =>
    `${name} ${type} ${from} ${to} ${state} ${owner}`.toLowerCase().includes(filter),
  );
  return (
    <>
      <div class="title">
        <h1>Connectors</h1>
      </div>
      <Problem text={error?.message} />
      <Card title="Routes and connectors" tools={<Filter label="Filter connectors" onChange={setFilter} />}>
        <Table
          rows={rows}
          columns={columns}
          keyOf={({ name }) => name}
          empty={value || error ? "No routes or connectors to show." : "Loading…"}
        />
        <p class="more">Counts start anew when a connector changes its owner.</p>
      </Card>
    </>
  );
}
