import { call, siftAll } from "./api.js";
import type { Action } from "./dialog.js";
import { messageCount } from "./format.js";

export function sendAction(address: string): Action {
  return {
    title: "Send a test message",
    verb: "Send",
    content: (
      <>
        <label>
          Address
          <input name="address" defaultValue={address} placeholder="queue:orders" required />
        </label>
        <label>
          Body
          <textarea name="body" rows={5} />
        </label>
        <div class="fields">
          <label>
            Kind
            <select name="as">
              {["text", "json", "bytes", "map", "stream"].map((kind) => (
                <option key={kind}>{kind}</option>
              ))}
            </select>
          </label>
          <label>
            Priority
            <input name="priority" type="number" min={0} max={9} defaultValue="4" required />
          </label>
          <label>
            Group
            <input name="group" />
          </label>
        </div>
        <label>
          Properties, one on each line
          <textarea name="properties" rows={2} placeholder={"region=eu\ntotal:int=1200"} />
        </label>
      </>
    ),
    async run(form) {
      const field = (name: string): string => form.get(name) as string;
      const to = field("address").trim();
      await call("send", {
        address: to,
        body: field("body"),
        as: field("as"),
        priority: Number(field("priority")),
        group: field("group") || undefined,
        properties: field("properties")
          .split(/\r?\n/)
          .filter((line) => line.trim() !== ""),
      });
      return `Sent to ${to}.`;
    },
  };
}

export function siftAction(name: "purge" | "redrive", address: string, selector: string): Action {
  const [verb, done, fate] =
    name === "purge"
      ? ["Purge", "Purged", "deleted for good"]
      : ["Redrive", "Redrove", "sent back to where they came from"];
  return {
    title: `${verb} ${address}?`,
    verb,
    isDestructive: name === "purge",
    content: (
      <p>
        {selector ? (
          <>
            The messages that match <code>{selector}</code>
          </>
        ) : (
          "All its messages"
        )}{" "}
        are {fate}, except those that a consumer or a transaction holds.
      </p>
    ),
    run: async () => `${done} ${messageCount(await siftAll(name, address, selector))}.`,
  };
}

export function pauseAction(address: string, what: "sending" | "delivery", pauses: boolean): Action {
  const effects = {
    sending: pauses ? "Producers' sends are refused until it is resumed." : "Producers can send again.",
    delivery: pauses ? "Consumers get no messages until it is resumed." : "Consumers get messages again.",
  };
  const verb = pauses ? "Pause" : "Resume";
  return {
    title: `${verb} ${what} for ${address}?`,
    verb,
    content: <p>{effects[what]}</p>,
    run: () => call("pause", { address, [what]: pauses }).then(() => `${verb}d ${what}.`),
  };
}

export function deleteAction(address: string): Action {
  return {
    title: `Delete ${address}?`,
    verb: "Delete",
    isDestructive: true,
    content: <p>It is deleted for good, with its messages, its dead letters and any subscriptions.</p>,
    async run() {
      await call("delete", { address });
      location.hash = "#/destinations";
      return `Deleted ${address}.`;
    },
  };
}

export function disconnectAction(id: string): Action {
  return {
    title: "Disconnect this connection?",
    verb: "Disconnect",
    isDestructive: true,
    content: (
      <p>
        <code>{id}</code> is ended, and the messages that it holds are released. Its app can connect anew.
      </p>
    ),
    run: async () => ((await call("disconnect", { id })).count > 0 ? "Disconnected." : "It had gone already."),
  };
}

export function switchAction(name: string, what: "accepting" | "sending", isOn: boolean): Action {
  const [verb, done] = isOn ? ["Start", "starts"] : ["Stop", "stops"];
  const effects = {
    accepting: isOn ? "Its queue takes sends again." : "Its queue refuses sends. What is in there still goes out.",
    sending: isOn
      ? "It carries messages again, starting with those that have waited."
      : "It finishes its calls in progress, and then carries nothing. Its source goes on filling.",
  };
  return {
    title: `${verb} ${what} for ${name}?`,
    verb,
    content: <p>{effects[what]}</p>,
    run: () => call("switchConnector", { name, [what]: isOn }).then(() => `${name} ${done} ${what}.`),
  };
}
