import { expect, test } from "vitest";
import { type SimCluster, simulate } from "./cluster.js";

const hourMs = 3_600_000;

function jumpPods(cluster: SimCluster, ms: number) {
  for (const pod of cluster.podNames) cluster.process(pod).skewMs += ms;
}

/** Its transaction has received the only message of "orders", and sent one to "invoices". */
async function startWork(cluster: SimCluster) {
  const app = await cluster.connect();
  await app.admin.configure("orders", { ackDeadline: "1m", redelivery: { attempts: 1 } });
  await app.send("orders", "order");
  const session = await app.session({ mode: "transacted" });
  await (await session.consume("orders")).receive();
  await session.send("invoices", "invoice");
  await cluster.world.sleep(2000);
  return { app, session };
}

test("a clock that jumps forwards makes no consumer miss its ack deadline", () =>
  simulate(1, async (cluster, world) => {
    const { app, session } = await startWork(cluster);
    jumpPods(cluster, hourMs);
    await world.sleep(3000);
    await session.commit();
    expect(await app.show("orders")).toMatchObject({ bytes: 0, deadLetters: 0 });
  }));

test("a clock that jumps backwards does not keep a dead app's transaction open", () =>
  simulate(2, async (cluster, world) => {
    const { app } = await startWork(cluster);
    const observer = await cluster.connect();
    expect(await observer.show("invoices")).toMatchObject({ inTransaction: 1 });
    app.process.die();
    await world.sleep(5000);
    jumpPods(cluster, -hourMs);
    await world.sleep(40_000);
    expect(await observer.show("invoices")).toMatchObject({ inTransaction: 0, ready: 0 });
  }));
