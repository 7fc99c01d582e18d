// Throughput across a link with 2 ms of delay each way, and with a disk whose syncs take 2 ms longer.
import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { connect } from "../client/index.js";
import { launchRelais } from "../scripts/launch.js";
import { pathThrough } from "./brokers/relais.js";
import { measureFlow, median } from "./flow.js";
import { describeMachine, format, inScratch } from "./scratch.js";

/** Bodies' sizes, and how many sends are unconfirmed. */
const loads = [
  [1024, 1000],
  [1024, 8000],
  [65_536, 64],
  [1024, 1],
] as const;

async function throughRelay(server: string, delayMs: number): Promise<string[]> {
  const relay = fork(new URL("slow-link.js", import.meta.url), [server, String(delayMs)]);
  const [port] = await once(relay, "message");
  relay.unref();
  relay.channel?.unref();
  return [`127.0.0.1:${port}`];
}

console.log(describeMachine());
await inScratch(async (directory) => {
  const slowDisk = { NODE_OPTIONS: `--import=${new URL("slow-disk.js", import.meta.url)}` };
  const { servers } = await launchRelais("cluster", join(directory, "fast"));
  const ways = {
    plain: servers,
    "slow disk": (await launchRelais("cluster", join(directory, "slow"), slowDisk)).servers,
    relay: await throughRelay(servers[0] as string, 0),
    "slow relay": await throughRelay(servers[0] as string, 2),
  };
  let runs = 0;
  for (const [bodyBytes, window] of loads) {
    const rates = new Map(Object.keys(ways).map((way): [string, number[]] => [way, []]));
    for (let round = 0; round < 3; round++) {
      for (const [way, servers] of Object.entries(ways)) {
        const [producer, receiver] = [await connect({ servers }), await connect({ servers })];
        const path = pathThrough(producer, receiver, `flow${++runs}`);
        rates.get(way)?.push((await measureFlow(path, { bodyBytes, window, seconds: 2, yield: 1 }, {})).value);
        await Promise.all([producer.close(), receiver.close()]);
      }
    }
    const figures = Array.from(rates, ([way, own]) => `${way} ${format(median(own))}`);
    console.log(`${bodyBytes} bytes, ${window} unconfirmed, in messages/s: ${figures.join(", ")}`);
  }
});
