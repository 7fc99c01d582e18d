import { fork } from "node:child_process";
import { once } from "node:events";
import type { Measurement } from "./flow.js";

export interface Runner {
  run(scenario: string): Promise<Measurement>;
  stop(): Promise<unknown>;
}

/** In a process of its own, so that one broker's client leaves no garbage or compiled code to the next. */
export async function startRunner(broker: string, seconds: number): Promise<Runner> {
  const child = fork(new URL("measure.js", import.meta.url), [broker, String(seconds)]);
  const exited = once(child, "exit");
  const answer = async (): Promise<Measurement> => {
    const [message] = await Promise.race([once(child, "message"), exited]);
    if (!child.connected) throw new Error(`The benchmark of ${broker} failed.`);
    return message;
  };
  await answer();
  return {
    run(scenario) {
      child.send(scenario);
      return answer();
    },
    stop() {
      child.disconnect();
      return exited;
    },
  };
}
