import { expect, test } from "vitest";
import { awkwardBodies, awkwardHeaders, essenceOf } from "../support/http.js";
import { clusterForHttp } from "./http-cluster.js";
import { pythonWith, run } from "./toolchains.js";

test("zeep passes every kind of message on intact, and does not notice when the primary is killed", async () => {
  const python = await pythonWith("test/interop/requirements.txt");
  const { urls, native, settlesAt, killPrimary } = await clusterForHttp();
  const bodies = Object.values(awkwardBodies);
  for (const body of bodies) await native.send("in", body, { ...awkwardHeaders, dedupId: undefined });
  const contentsOf = async (address: string) => {
    const all = [];
    for await (const message of native.browse(address)) all.push(essenceOf(message));
    return all;
  };
  const expected = await contentsOf("in");
  expect(expected).toHaveLength(bodies.length);
  await native.send("in", "", { type: "end" });

  const interrupt = async () => {
    await settlesAt({ ready: 50, inFlight: 1 });
    await killPrimary();
    await native.send("orders", "", { type: "killed" });
  };
  await Promise.all([run(python, ["test/interop/zeep_client.py", ...urls]), interrupt()]);
  expect(await contentsOf("out")).toEqual(expected);
  await settlesAt({ ready: 0, inFlight: 0, delayed: 0 });
});
