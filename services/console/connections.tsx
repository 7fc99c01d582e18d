import { useContext, useState } from "preact/hooks";
import type { ConnectionStatus } from "../../gen/relais/v1/operations.js";
import { disconnectAction } from "./actions.js";
import { call } from "./api.js";
import { Actions } from "./dialog.js";
import { count, dateTime } from "./format.js";
import { Card, type Column, Filter, Problem, Table, type View } from "./parts.js";
import { usePoll } from "./poll.js";

export function DisconnectButton({ id }: { id: string }): View {
  const { ask } = useContext(Actions);
  return (
    <button type="button" class="small" aria-label={`Disconnect ${id}`} onClick={() => ask(disconnectAction(id))}>
      Disconnect
    </button>
  );
}

export function Connections({ isAdministrator }: { isAdministrator: boolean }): View {
  const [filter, setFilter] = useState("");
  const { value, error } = usePoll(() => call("listConnections"), 2000, useContext(Actions).doneCount);
  const rows = (value?.connections ?? []).filter(({ id, clientId, from, manager }) =>
    `${id} ${clientId} ${from} ${manager}`.toLowerCase().includes(filter),
  );
  const columns: Column<ConnectionStatus>[] = [
    ["Connection", ({ id }) => <code>{id}</code>],
    ["User", ({ user }) => user || "–"],
    ["Client id", ({ clientId }) => clientId || "–"],
    ["Protocol", ({ protocol }) => protocol],
    ["From", ({ from }) => from],
    ["Through", ({ manager }) => manager],
    ["Since", ({ sinceMs }) => dateTime(sinceMs)],
    ["Consumers", ({ consumers }) => count(consumers), "number"],
    ["Sent", ({ sent }) => count(sent), "number"],
  ];
  if (isAdministrator) columns.push(["Action", ({ id }) => <DisconnectButton id={id} />, "number"]);
  return (
    <>
      <div class="title">
        <h1>{isAdministrator ? "Connections" : "Your connections"}</h1>
      </div>
      <Problem text={error?.message} />
      <Card
        title={value ? `${count(value.total)} open` : "Open"}
        tools={<Filter label="Filter connections" onChange={setFilter} />}
      >
        <Table
          rows={rows}
          columns={columns}
          keyOf={({ id, sinceMs }) => `${id} ${sinceMs}`}
          empty={value ? "No connections to show." : "Loading…"}
        />
      </Card>
    </>
  );
}
